"""Float8 for a target that lacks it: the same values, held in float32."""

import functools
from collections.abc import Collection

import torch
from torch import Tensor
from torch.fx import Node

from decomps.blocks import bits
from decomps.core.options import Options
from decomps.ir.editor import GraphEditor
from decomps.passes.legalize import dtypes
from decomps.passes.legalize.legality import legalize_ops

_MOVES = """cat clone embedding flip gather index index_select lift_fresh_copy repeat
    select_scatter slice_scatter"""


def _makes_new_values(node: Node) -> bool:
    op = node.target
    return isinstance(op, torch._ops.OpOverload) and not (
        op.is_view or op._opname in _MOVES.split()
    )


def _insert_after(editor: GraphEditor, node: Node, before: Node, *call: object) -> None:
    """Give the users of `node` the result of `call`: a function, and its arguments."""
    users = set(node.users)
    result = editor.trace(before, *call)  # type: ignore[arg-type]
    node.replace_all_uses_with(result, users.__contains__)


def _looked_up(codes: Tensor, values: Tensor) -> Tensor:
    return values.index_select(0, codes.flatten().int() + 128).view(codes.shape)


def _store_as_bytes(editor: GraphEditor, missing: Collection[torch.dtype]) -> None:
    """Weights stay one byte each, and the graph looks their values up."""
    written = {spec.target for spec in editor.signature.output_specs}
    first = next(node for node in editor.graph.nodes if node.op != "placeholder")

    @functools.cache
    def values_of(dtype: torch.dtype) -> Node:
        return editor.add_constant(torch.arange(-128, 128, dtype=torch.int8).view(dtype).float())

    for node, spec in editor.inputs():
        value = editor.state(spec)
        if value is not None and value.dtype in missing and spec.target not in written:
            editor.set_state(spec, value.detach().view(torch.int8))
            _insert_after(editor, node, first, _looked_up, node, values_of(value.dtype))


def emulate_float8(editor: GraphEditor, options: Options) -> None:
    """Holds float8 in float32 if the target lacks it, and rounds after each op that gave float8."""
    assert options.target is not None
    present = dtypes.dtypes_in(editor).intersection(bits.ALL_FLOAT8S)
    if not (missing := dtypes.substitutes_for(options.target.dtypes, present)):
        return
    results = ((node, node.meta.get("val")) for node in editor.nodes())
    holders = {n: t.dtype for n, t in results if isinstance(t, Tensor) and t.dtype in missing}
    _store_as_bytes(editor, missing)
    changed = dtypes.replace_dtypes(editor, missing)
    for node, dtype in holders.items():
        if _makes_new_values(node):
            overflow = torch.tensor(torch.inf).to(dtype).item()  # releases of torch differ in it
            rounding = functools.partial(bits.rounded_to, dtype, overflow=overflow)
            _insert_after(editor, node, node.next, rounding, node)
    legalize_ops(editor, options, changed)
