"""Gathers and scatters of whole rows, as ops of their own with lowerings to Inductor's loops.

An index outside the rows reads the fill value, and writes to a spare row. So a loop has one
comparison where Inductor's own indexing has a wrap-around and a check, and it cannot fault: the
decomposition's run-time check, outside the loop, reports a bad index.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor import ir
from torch._inductor.lowering import lowerings, register_lowering
from torch._inductor.virtualized import ops
from torch._ops import OpOverload

from decomps.blocks import indexing
from decomps.inductor import hooks
from decomps.inductor.nodes import size_hint
from decomps.inductor.scatters import InOrder, scatter_into
from metas.checks import FULL_FLOATS, INDICES, Size, guard_or_false

aten = torch.ops.aten


_COMBINATIONS = {"amax": "maximum", "amin": "minimum", "prod": "mul"}
_library = torch.library.Library("decomps", "FRAGMENT")


def define(schema: str, shape: Callable[..., Sequence[Size]]) -> OpOverload:
    """An op that only has a lowering. Its result is contiguous, and like its first argument."""
    name = _library.define(schema)
    _library.impl(name, lambda *args: args[0].new_empty(shape(*args)), "Meta")
    return getattr(torch.ops.decomps, name).default


TAKE = define(
    "take_rows(Tensor source, Tensor index, Scalar fill) -> Tensor",
    lambda source, index, _: (*index.shape, *source.shape[1:]),
)
COMBINE = define(
    "combine_rows(Tensor target, Tensor index, Tensor rows, str how) -> Tensor",
    lambda target, *_: target.shape,
)
"""The last row of `target` is the spare one. The dimensions of `index` lead those of `rows`."""
_ACCUMULATE = define("accumulate(Tensor self) -> Tensor", lambda self: self.shape)
realized = define(
    "realized(Tensor self, Tensor? after=None) -> Tensor", lambda self, *_: self.shape
)
"""A contiguous copy that is computed once and kept, not again in each loop that reads it.

A gradient as `after` keeps the partitioner from making the copy in the forward, and saving it.
"""


def _is_within(row: Any, size: Any) -> Any:
    zero, end = ops.constant(0, torch.int64), ops.index_expr(size, torch.int64)
    return ops.logical_and(ops.ge(row, zero), ops.lt(row, end))


def _row_loader(index: Any, has_columns: bool) -> Any:
    if has_columns:
        index.realize()
    return lowerings[torch.ops.prims.convert_element_type.default](index, torch.int64).make_loader()


@register_lowering(TAKE, type_promotion_kind=None)
def _lower_take(source: Any, index: Any, fill: float) -> Any:
    (size, *columns), rank = source.get_size(), len(index.get_size())
    if rank == 1 and size_hint(index.get_numel()) > 2 * size_hint(size):  # rows are read often
        source.realize()
    load_row, load = _row_loader(index, bool(columns)), source.make_loader()

    def element(at: Sequence[Any]) -> Any:
        row = load_row(at[:rank])
        place = ops.indirect_indexing(row, size, check=False, wrap_neg=False)
        return ops.masked(_is_within(row, size), lambda: load([place, *at[rank:]]), fill)

    return ir.Pointwise.create(
        device=source.get_device(),
        dtype=source.get_dtype(),
        inner_fn=element,
        ranges=[*index.get_size(), *columns],
    )


@register_lowering(COMBINE, type_promotion_kind=None)
def _lower_combine(target: Any, index: Any, rows: Any, how: str) -> Any:
    (size, *columns), rank = target.get_size(), len(index.get_size())
    result = lower_realized(target)
    load_row, load = _row_loader(index, bool(columns)), rows.make_loader()

    def place(at: Sequence[Any]) -> list[Any]:
        row = load_row(at[:rank])
        row = ops.where(_is_within(row, size), row, ops.index_expr(size - 1, torch.int64))
        return [ops.indirect_indexing(row, size, check=False, wrap_neg=False), *at[rank:]]

    def combined(at: Sequence[Any]) -> list[tuple[Any, Any]]:
        where = place(at)
        return [(where, getattr(ops, _COMBINATIONS[how])(result.make_loader()(where), load(at)))]

    if how == "sum":
        return scatter_into(result, rows.get_size(), lambda at: [(place(at), load(at))])
    return scatter_into(result, rows.get_size(), combined, InOrder, replace=True)


@register_lowering(_ACCUMULATE, type_promotion_kind=None)
def _lower_accumulate(counts: Any) -> Any:
    sums = lower_realized(counts)
    (size,), load = sums.get_size(), sums.make_loader()
    return scatter_into(sums, [size - 1], lambda at: [([at[0] + 1], load(at))], InOrder)


@register_lowering(realized, type_promotion_kind=None)
def lower_realized(tensor: Any, after: Any = None) -> Any:
    copy = lowerings[aten.clone.default](tensor)
    copy.realize()
    return ir.ExternKernel.require_contiguous(copy)


def sum_of_terms(like: Any, term: Callable[..., Any], ranges: Sequence[Any], count: Any) -> Any:
    """A stored tensor of `ranges`, each element the sum of `term(at, [k])` over k below `count`."""
    dtype = like.get_dtype()
    with hooks.no_unrolled_reductions():
        total = ir.Reduction.create(like.get_device(), dtype, dtype, term, ranges, [count], "sum")
    total.realize()
    return total


def take_rows(source: Tensor, index: Tensor, fill: Size | float = 0) -> Tensor:
    if source.is_complex() or index.ndim == 0:
        return NotImplemented
    if not isinstance(fill, int | float):
        is_spare = indexing.trailing(index >= source.shape[0], index.ndim + source.ndim - 1)
        return torch.where(is_spare, indexing.scalar(fill, source), TAKE(source, index, 0))
    return TAKE(source, index, float(fill) if source.is_floating_point() else int(fill))


def running_sum(counts: Tensor) -> Tensor:
    """`cumsum` is a call of its kernel, which would cut the compiled function in two."""
    if counts.ndim != 1 or counts.is_floating_point() or not guard_or_false(counts.shape[0] > 1):
        return NotImplemented
    return _ACCUMULATE(counts.long())


def is_by_row(dim: int, index: Tensor, values: Tensor) -> bool:
    return dim % values.ndim == 0 and index.ndim == 1


def take(source: Tensor, dim: int, index: Tensor, fill: float = 0) -> Tensor:
    return take_rows(source, index, fill) if is_by_row(dim, index, source) else NotImplemented


def reduce_into(
    size: Size, dim: int, index: Tensor, values: Tensor, reduce: str = "sum", initial: float = 0
) -> Tensor:
    if values.dtype not in FULL_FLOATS + INDICES or not is_by_row(dim, index, values):
        return NotImplemented
    target = values.new_full((size + 1, *values.shape[1:]), initial)
    return COMBINE(target, index, values, reduce)[:size]
