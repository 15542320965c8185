"""Checking the indices of a gather outside the segment reduction that it is fused into.

A check that fails in a parallel loop ends the process, so a segment reduction that holds a check
runs on one thread. With the check in a loop of its own, the reduction keeps its threads.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._inductor import config, lowering
from torch._inductor.virtualized import V, ops
from torch._ops import OpOverload
from torch.fx import GraphModule, Node

from decomps.core.graphs import op_nodes
from decomps.inductor.codegen.lowerings import indexing, segment_reduce
from metas.checks import INDICES

aten = torch.ops.aten
_REDUCTIONS = (segment_reduce.reduce_segments, segment_reduce.outer_sums)
_GATHERS = (aten.index.Tensor, indexing.take_rows)


def _may_be_inlined(op: OpOverload) -> bool:
    is_conversion = op is torch.ops.prims.convert_element_type.default
    return is_conversion or op in _GATHERS or op.is_view or torch.Tag.pointwise in op.tags


def _fused_into_reductions(graph: GraphModule) -> set[Node]:
    fused: set[Node] = set()
    for op, node in reversed([*op_nodes(graph)]):
        if op in _REDUCTIONS or (_may_be_inlined(op) and not fused.isdisjoint(node.users)):
            fused.add(node)
    return fused


def _checked(index: Any, size: Any) -> Any:
    """`index`, clamped so that the gather is safe even if it runs before the check."""

    def clamp(value: Any) -> Any:
        lowest, highest = (ops.index_expr(limit, torch.int64) for limit in (-size, size - 1))
        return ops.minimum(ops.maximum(value, lowest), highest)

    index = lowering.to_dtype(index, torch.int64)
    differs = lowering.make_pointwise(
        lambda i: ops.ne(i, clamp(i)), override_return_dtype=torch.bool
    )
    any_bad = lowering.lowerings[aten.any.default](differs(index))
    is_valid = lowering.lowerings[aten.logical_not.default](any_bad)
    lowering.lowerings[aten._assert_async.msg](is_valid, "index out of bounds")
    return lowering.make_pointwise(clamp)(index)


def lowerings(graph: GraphModule) -> dict[OpOverload, Callable[..., Any]]:
    fused, stock = _fused_into_reductions(graph), lowering.lowerings[aten.index.Tensor]

    def lower(source: Any, indices: Sequence[Any]) -> Any:
        pairs = [*zip(indices, source.get_size(), strict=False)]
        can_clamp = all(
            index.get_dtype() in INDICES and V.graph.sizevars.statically_known_gt(size, 0)
            for index, size in pairs
            if index is not None
        )
        if not (V.graph.current_node in fused and can_clamp and config.assert_indirect_indexing):
            return stock(source, indices)
        checked = [None if index is None else _checked(index, size) for index, size in pairs]
        return lowering.lowerings[aten._unsafe_index.Tensor](source, checked)

    return {aten.index.Tensor: lower}
