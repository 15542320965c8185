"""Taking run-time checks out of a program, and recording which ones they were."""

from collections.abc import Collection

import torch
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.fx import Node

from decomps.core.diagnostics import Loss, report_loss
from decomps.core.graphs import source_line
from decomps.core.target import Target
from decomps.ir.constants import Constants
from decomps.ir.editor import GraphEditor
from metas.compat.aot import LINALG_ERROR

aten = torch.ops.aten
_ON_VALUES = (aten._assert_async.msg, aten._assert_async.default, aten._assert_scalar.default)
_OTHERS = (
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)
# torch.export.save keeps what stands under "custom".
_KEY = "decomps_unchecked_v1"


def _describe(node: Node) -> str:
    text = str(node.args[1]).removesuffix(LINALG_ERROR) if len(node.args) > 1 else "an assertion"
    source = source_line(node)
    return text.partition(" on node ")[0] + (f" ({source})" if source else "")


def drop_checks(editor: GraphEditor, target: Target) -> None:
    """Takes out the run-time checks, and reports them as a loss."""
    if dropped := erase_checks(editor, hints=target.ops):
        text = f"{target.name} has no run-time checks, so these are gone: {'; '.join(dropped)}"
        report_loss(text, Loss.CHECKS)


def erase_checks(editor: GraphEditor, hints: Collection[OpOverload] = ()) -> list[str]:
    """Takes out the run-time checks, and lists them in the program as `unchecked`.

    Those among `hints` stay: a converter learns about sizes from them, and then drops them.
    """
    nodes = [node for node in editor.nodes() if node.target in (*_ON_VALUES, *_OTHERS)]
    on_values = [node for node in nodes if node.target in _ON_VALUES]
    known = Constants(editor)
    for node in editor.nodes() if on_values else ():
        known.visit(node)
    # A check of constants that has just passed cannot fail later.
    dropped = list(dict.fromkeys(_describe(node) for node in on_values if node not in known))
    for node in nodes:
        if node.target not in hints:
            node.graph.erase_node(node)
    if dropped:
        custom = editor.module.meta.get("custom", {})
        listed = list(dict.fromkeys([*custom.get(_KEY, []), *dropped]))
        editor.module.meta["custom"] = {**custom, _KEY: listed}
    return dropped


def unchecked(program: ExportedProgram) -> list[str]:
    """The run-time checks that lowering took out of a program, each with its source line."""
    return list(program.graph_module.meta.get("custom", {}).get(_KEY, []))
