"""The run-time checks in a program: finding them, taking them out, and listing them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from decomps.core.diagnostics import Loss, report_loss
from decomps.core.graphs import source_line
from decomps.core.target import Target
from decomps.ir.constants import Constants
from decomps.ir.editor import GraphEditor
from decomps.passes.legalize.sizes import as_tensor
from metas.compat.aot import LINALG_ERROR

aten = torch.ops.aten
ON_VALUES = (aten._assert_async.msg, aten._assert_async.default, aten._assert_scalar.default)
_OTHERS = (
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)
# torch.export.save keeps what stands under "custom".
_UNCHECKED, _CHECKS = "decomps_unchecked_v1", "decomps_checks_v1"


def message_of(check: Node) -> str:
    return str(check.args[1]).removesuffix(LINALG_ERROR) if len(check.args) > 1 else "an assertion"


def describe(check: Node) -> str:
    source = source_line(check)
    return message_of(check).partition(" on node ")[0] + (f" ({source})" if source else "")


def condition_of(editor: GraphEditor, check: Node) -> Node:
    """A 0-D tensor of bool, in front of the check."""
    holds = as_tensor(editor, check, check.args[0], torch.float32)
    return editor.trace(check, lambda t: torch.as_tensor(t).reshape(()).bool(), holds)


def _says_a_size_is_not_negative(check: Node) -> bool:
    holds: Any = check.args[0]
    is_bound = getattr(holds.target, "__name__", "") == "ge" and holds.args[1] == 0
    return is_bound and getattr(holds.args[0], "target", None) is aten.sym_size.int


def may_fail(editor: GraphEditor) -> list[Node]:
    """The checks, but for those that hold whatever the inputs are."""
    checks = [node for node in editor.nodes() if node.target in ON_VALUES]
    known = Constants(editor)
    for node in editor.nodes() if checks else ():
        known.visit(node)
    return [node for node in checks if node not in known and not _says_a_size_is_not_negative(node)]


def _record(editor: GraphEditor, key: str, texts: Sequence[str]) -> None:
    custom = editor.module.meta.get("custom", {})
    if texts:
        listed = list(dict.fromkeys([*custom.get(key, []), *texts]))
        editor.module.meta["custom"] = {**custom, key: listed}


def record_checks(editor: GraphEditor, texts: Sequence[str]) -> None:
    _record(editor, _CHECKS, texts)


def erase(editor: GraphEditor, lost: Sequence[Node], target: Target | None) -> None:
    """Takes out every check, and lists those among `lost` as `unchecked`.

    The ops that the target has stay: a converter learns about sizes from them.
    """
    texts = list(dict.fromkeys(map(describe, lost)))
    _record(editor, _UNCHECKED, texts)
    if texts and target is not None:
        report_loss(
            f"on {target.name}, these run-time checks are gone: {'; '.join(texts)}", Loss.CHECKS
        )
    for node in editor.nodes():
        if node.target in (*ON_VALUES, *_OTHERS) and not (target and node.target in target.ops):
            node.graph.erase_node(node)


def drop_checks(editor: GraphEditor, target: Target | None = None) -> None:
    """Takes out the run-time checks, and lists them in the program."""
    erase(editor, may_fail(editor), target)


def _listed(program: ExportedProgram, key: str) -> list[str]:
    return list(program.graph_module.meta.get("custom", {}).get(key, []))


def unchecked(program: ExportedProgram) -> list[str]:
    """The run-time checks that lowering took out of a program, each with its source line."""
    return _listed(program, _UNCHECKED)


def checks(program: ExportedProgram) -> dict[int, str]:
    """The run-time checks of a lowered program, by the number that a runtime's error shows."""
    return dict(enumerate(_listed(program, _CHECKS), 1))
