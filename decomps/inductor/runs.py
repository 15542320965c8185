"""Reductions over runs of rows, whose ends are data. All threads share them, each result is summed
in registers and stored once, and whatever computes the rows is fused into the loop.

Inductor has no such loop. To it, every result reduces all the rows, under a mask. That is right as
it stands, and `loops.Loops` then narrows the loop to the rows of the run.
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

from decomps.blocks.data_dependent import outside
from decomps.blocks.indexing import count, or_spare, pad, scalar
from decomps.blocks.precision import upcast
from decomps.blocks.segments import offsets_of
from decomps.inductor.policy import SHORT_ROW, hint
from decomps.inductor.rows import define, lower_realized, realized
from decomps.inductor.scatters import InOrder, OverRuns, scatter_into
from metas.checks import Size, guard_or_false


@dataclasses.dataclass(frozen=True)
class _Kind:
    name: str
    identity: float
    combine: Callable[[Tensor, Tensor], Tensor]


_KINDS = {
    "sum": _Kind("sum", 0, torch.add),
    "prod": _Kind("prod", 1, torch.mul),
    "amax": _Kind("max", -math.inf, torch.maximum),
    "amin": _Kind("min", math.inf, torch.minimum),
}
_SLOTS_FOR_A_ROW = 4
"""With more slots than this, most would get nothing, and sorting would visit them all."""
_FEW_COLUMNS = 32

# Run r is the places from `starts[r]` up to `ends[r]`. Place p holds row `order[p]`, or else row p.
_RUNS = "Tensor starts, Tensor ends"
_reduce = define(
    f"reduce_runs(Tensor like, Tensor rows, {_RUNS}, Tensor? order, str how) -> Tensor",
    lambda _, rows, starts, *__: (starts.shape[0], *rows.shape[1:]),
)
_outer = define(
    f"outer_runs(Tensor left, Tensor right, {_RUNS}) -> Tensor",
    lambda left, right, starts, _: (starts.shape[0], *left.shape[1:], right.shape[-1]),
)
_deal = define("deal(Tensor slots, Tensor keys) -> Tensor", lambda slots, _: slots.shape)


def _over_runs(
    like: Any, term: Callable[..., Any], sizes: Sequence[Any], bounds: Sequence[Any], how: str
) -> Any:
    """`term(at)` is an element of a tensor of `sizes`, which need never be stored."""
    (rows, *columns), dtype, kind = sizes, like.get_dtype(), _KINDS[how]
    names = [lower_realized(bound).get_name() for bound in bounds]

    def within_run(at: Sequence[Any], place: Sequence[Any]) -> Any:
        start, end = (ops.load(name, at[0]) for name in names)
        here = ops.index_expr(place[0], torch.int64)
        is_within = ops.logical_and(ops.ge(here, start), ops.lt(here, end))
        return ops.masked(is_within, lambda: term([*place, *at[1:]]), kind.identity)

    ranges = [bounds[0].get_size()[0], *columns]
    if rows == 1:  # Inductor would drop the loop, but not its reduction
        return ir.Pointwise.create(
            device=like.get_device(),
            dtype=dtype,
            inner_fn=lambda at: ops.to_dtype(within_run(at, [rows - 1]), dtype),
            ranges=ranges,
        )
    reduction = OverRuns(
        device=like.get_device(),
        dtype=dtype,
        inner_fn=within_run,
        ranges=ranges,
        reduction_ranges=[rows],
        reduction_type=kind.name,  # type: ignore[arg-type]
        src_dtype=get_computation_dtype(dtype),
        reduction_hint=ir.ReductionHint.DEFAULT,
        bounds=names,
    )
    return reduction.stored()


@register_lowering(_reduce, type_promotion_kind=None)
def _lower_reduce(like: Any, rows: Any, starts: Any, ends: Any, order: Any, how: str) -> Any:
    load, size = rows.make_loader(), rows.get_size()[0]

    def in_order(at: Sequence[Any]) -> Any:
        row = ops.indirect_indexing(order.make_loader()(at[:1]), size, check=False, wrap_neg=False)
        return load([row, *at[1:]])

    term = load if order is None else in_order
    return _over_runs(like, term, rows.get_size(), (starts, ends), how)


@register_lowering(_outer, type_promotion_kind=None)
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

    return _over_runs(left, term, [*left.get_size(), right.get_size()[-1]], (starts, ends), "sum")


@register_lowering(_deal, type_promotion_kind=None)
def _lower_deal(slots: Any, keys: Any) -> Any:
    """`slots[k]` names the next free slot for the key k; each position goes into that slot."""
    slots = lower_realized(slots)
    (size,), load_key, load_slot = slots.get_size(), keys.make_loader(), slots.make_loader()

    def stores(at: Sequence[Any]) -> list[tuple[Any, Any]]:
        key = ops.indirect_indexing(load_key(at), size, check=False, wrap_neg=False)
        free = load_slot([key])
        slot = ops.indirect_indexing(free, size, check=False, wrap_neg=False)
        following = free + ops.constant(1, torch.int64)
        return [([key], following), ([slot], ops.index_expr(at[0], torch.int64))]

    return scatter_into(slots, keys.get_size(), stores, InOrder, replace=True)


def bounds_of(offsets: Tensor, rows: Size, limit: Size | None = None) -> tuple[Tensor, Tensor]:
    """Where each segment starts and ends. Bad offsets cannot fault: their check may come later."""
    offsets = offsets.long().clamp(0, rows)
    starts, ends = offsets[:-1], offsets[1:]
    return starts, ends if limit is None else starts + (ends - starts).clamp(max=limit)


def _serves(rows: Tensor, reduce: str) -> bool:
    is_float = rows.dtype in (torch.float32, torch.float64)
    return not guard_or_false(rows.numel() == 0) and (
        is_float or (rows.dtype == torch.int64 and reduce == "sum")
    )


def _with_initial(result: Tensor, reduce: str, initial: float) -> Tensor:
    kind = _KINDS[reduce]
    return result if initial == kind.identity else kind.combine(result, scalar(initial, result))


def reduce_segments(
    size: Size,
    offsets: Tensor,
    segment: Tensor,
    values: Tensor,
    reduce: str = "sum",
    initial: float = 0,
    limit: Size | None = None,
) -> Tensor:
    if offsets.ndim != 1 or guard_or_false(size == 0) or not _serves(values, reduce):
        return NotImplemented
    if guard_or_false(offsets.shape[0] == size):
        offsets = torch.cat([offsets.long(), scalar(values.shape[0], offsets, torch.int64)[None]])
    if not guard_or_false(offsets.shape[0] == size + 1):
        return NotImplemented
    bounds = bounds_of(offsets, values.shape[0], limit)
    return _with_initial(_reduce(values, values, *bounds, None, reduce), reduce, initial)


def is_worth_sorting(size: Size, keys: Size, like: Tensor) -> bool:
    """Whether to sort that many keys of `size` slots, for rows like these."""
    is_dense = 0 < hint(size) <= _SLOTS_FOR_A_ROW * hint(keys)
    is_served = like.dtype in (torch.bfloat16, torch.float32, torch.float64, torch.int64)
    return is_served and is_dense and hint(math.prod(like.shape[1:])) > SHORT_ROW


def add_sorted(size: Size, keys: Tensor, rows: Tensor, dtype: torch.dtype) -> Tensor:
    """`add_rows`, after a stable counting sort. So the terms are added in their own order.

    The sums have at least 32 bits, and are rounded to `dtype` as they are stored.
    """
    keys = realized(or_spare(keys.long(), ~outside(keys, size), size))
    offsets = offsets_of(count(size, keys))
    order = _deal(pad(offsets + (size + 1), 0, 0, keys.shape[0]), keys)[size + 1 :]
    like = rows.new_empty((), dtype=dtype)
    return _reduce(like, upcast(rows), offsets[:-1], offsets[1:], order, "sum")


def outer_sums(left: Tensor, right: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """For each run, the sum of the outer products of its rows' last dimensions."""
    if guard_or_false(left.numel() * right.numel() * starts.numel() == 0):
        return left.new_zeros(starts.shape[0], *left.shape[1:], right.shape[-1])
    if hint(right.shape[-1]) < min(_FEW_COLUMNS, hint(left.shape[-1])):  # too few sums at a time
        return _outer(right, left, starts, ends).mT
    return _outer(left, right, starts, ends)
