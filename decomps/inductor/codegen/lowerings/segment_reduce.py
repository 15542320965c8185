"""Reductions over segments of rows, whose bounds are data.

The threads share the segments. Each result is summed in registers and stored once, and the ops that
compute the rows are fused into the loop.

Inductor's IR has no loop with such bounds. So each result reduces all rows under a mask, which is
correct but slow, and `loops.LoopNest` then narrows the loop to the rows of the segment.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor import ir
from torch._inductor.lowering import register_lowering
from torch._inductor.virtualized import ops
from torch._prims_common import get_computation_dtype

from decomps.inductor.codegen.ir_nodes import SegmentReduction, SequentialScatter, scatter_into
from decomps.inductor.codegen.lowerings.common import define, lower_realized


@dataclasses.dataclass(frozen=True)
class Reduction:
    name: str
    identity: float
    combine: Callable[[Tensor, Tensor], Tensor]


REDUCTIONS = {
    "sum": Reduction("sum", 0, torch.add),
    "prod": Reduction("prod", 1, torch.mul),
    "amax": Reduction("max", -math.inf, torch.maximum),
    "amin": Reduction("min", math.inf, torch.minimum),
}

# Segment s has the positions from `starts[s]` up to `ends[s]`. Position p holds the row `order[p]`,
# or the row p if there is no `order`.
_BOUNDS = "Tensor starts, Tensor ends"
reduce_segments = define(
    f"reduce_segments(Tensor like, Tensor rows, {_BOUNDS}, Tensor? order, str how) -> Tensor",
    lambda _, rows, starts, *__: (starts.shape[0], *rows.shape[1:]),
)
outer_sums = define(
    f"outer_sums(Tensor left, Tensor right, {_BOUNDS}) -> Tensor",
    lambda left, right, starts, _: (starts.shape[0], *left.shape[1:], right.shape[-1]),
)
sort_positions = define(
    "sort_positions(Tensor slots, Tensor keys) -> Tensor", lambda slots, _: slots.shape
)


def _over_segments(
    like: Any, term: Callable[..., Any], sizes: Sequence[Any], bounds: Sequence[Any], how: str
) -> Any:
    """`term(at)` is an element of a tensor of `sizes`, which need never be stored."""
    (rows, *columns), dtype, kind = sizes, like.get_dtype(), REDUCTIONS[how]
    names = [lower_realized(bound).get_name() for bound in bounds]

    def within_segment(at: Sequence[Any], place: Sequence[Any]) -> Any:
        start, end = (ops.load(name, at[0]) for name in names)
        here = ops.index_expr(place[0], torch.int64)
        is_within = ops.logical_and(ops.ge(here, start), ops.lt(here, end))
        return ops.masked(is_within, lambda: term([*place, *at[1:]]), kind.identity)

    ranges = [bounds[0].get_size()[0], *columns]
    if rows == 1:  # Inductor would drop the loop, but not its reduction
        return ir.Pointwise.create(
            device=like.get_device(),
            dtype=dtype,
            inner_fn=lambda at: ops.to_dtype(within_segment(at, [rows - 1]), dtype),
            ranges=ranges,
        )
    reduction = SegmentReduction(
        device=like.get_device(),
        dtype=dtype,
        inner_fn=within_segment,
        ranges=ranges,
        reduction_ranges=[rows],
        reduction_type=kind.name,  # type: ignore[arg-type]
        src_dtype=get_computation_dtype(dtype),
        reduction_hint=ir.ReductionHint.DEFAULT,
        bounds=names,
    )
    return reduction.stored()


@register_lowering(reduce_segments, type_promotion_kind=None)
def _lower_reduce(like: Any, rows: Any, starts: Any, ends: Any, order: Any, how: str) -> Any:
    load, size = rows.make_loader(), rows.get_size()[0]

    def in_order(at: Sequence[Any]) -> Any:
        row = ops.indirect_indexing(order.make_loader()(at[:1]), size, check=False, wrap_neg=False)
        return load([row, *at[1:]])

    term = load if order is None else in_order
    return _over_segments(like, term, rows.get_size(), (starts, ends), how)


@register_lowering(outer_sums, type_promotion_kind=None)
def _lower_outer(left: Any, right: Any, starts: Any, ends: Any) -> Any:
    left.realize()
    load_left, load_right = (
        left.make_loader(),
        ir.ExternKernel.require_contiguous(right).make_loader(),
    )

    def term(at: Sequence[Any]) -> Any:
        factors = load_left(at[:-1]), load_right([*at[:-2], at[-1]])
        return ops.mul(
            *(ops.to_dtype(factor, get_computation_dtype(left.get_dtype())) for factor in factors)
        )

    return _over_segments(
        left, term, [*left.get_size(), right.get_size()[-1]], (starts, ends), "sum"
    )


@register_lowering(sort_positions, type_promotion_kind=None)
def _lower_sort_positions(slots: Any, keys: Any) -> Any:
    """The last pass of a counting sort. `slots[k]` is the next free slot for the key k.

    The counters and the sorted positions share one tensor, since a loop can mutate only one.
    """
    slots = lower_realized(slots)
    (size,), load_key, load_slot = slots.get_size(), keys.make_loader(), slots.make_loader()

    def stores(at: Sequence[Any]) -> list[tuple[Any, Any]]:
        key = ops.indirect_indexing(load_key(at), size, check=False, wrap_neg=False)
        free = load_slot([key])
        slot = ops.indirect_indexing(free, size, check=False, wrap_neg=False)
        following = free + ops.constant(1, torch.int64)
        return [([key], following), ([slot], ops.index_expr(at[0], torch.int64))]

    return scatter_into(slots, keys.get_size(), stores, SequentialScatter, replace=True)
