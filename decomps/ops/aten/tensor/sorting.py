"""Sorting, order statistics and searching."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from decomps.blocks.data_dependent import require_in_range
from decomps.blocks.indexing import arange, count, floor_div
from decomps.blocks.precision import wrapped
from decomps.blocks.sorting import order_by_topk, search, stable_order, starts_run
from decomps.blocks.sorting_networks import order_by_comparing
from decomps.core.entry import backend_supports
from decomps.core.registry import decomposition
from metas.checks import NON_COMPLEX, REALS, Size, guard_or_false, require

aten = torch.ops.aten
Pair = tuple[Tensor, Tensor]


def _last(self: Tensor, dim: int) -> Tensor:
    return self.movedim(dim, -1) if self.ndim else self[None]


@decomposition("aten.sort.stable", dtypes=NON_COMPLEX, upcast=False)
def sort(self: Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Pair:
    """Core ATen's sort, with ties put back in their order."""
    if not stable or self.ndim == 0:
        return aten.sort.default(self, dim, descending)
    order = stable_order(_last(self, dim), descending).movedim(-1, dim)
    return self.gather(dim, order), order


@decomposition("aten.sort.default", dtypes=NON_COMPLEX, upcast=False)
def core_sort(self: Tensor, dim: int = -1, descending: bool = False) -> Pair:
    """By `topk` if the backend has that, else by comparisons. Either way, it is stable."""
    rows = _last(self, dim)
    keys = rows.int() if self.dtype == torch.bool else rows
    last, size = rows.ndim - 1, rows.shape[-1]
    # Ties are settled by a second sort, of integers.
    if all(
        backend_supports(aten.topk.default, t, size, last, descending) for t in (keys, keys.long())
    ):
        order = order_by_topk(keys, descending)
    else:
        order = order_by_comparing(keys, descending)
    values, indices = (t.movedim(-1, dim) for t in (rows.gather(-1, order), order))
    return values.reshape(self.shape), indices.reshape(self.shape)


@decomposition("aten.topk.default", dtypes=REALS, upcast=False)
def topk(self: Tensor, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True) -> Pair:
    """The first k of the sorted values."""
    values, indices = (t.narrow(dim, 0, k) if t.ndim else t for t in aten.sort(self, dim, largest))
    return values, indices


def _statistic(place: Callable[[Tensor], Tensor], self: Tensor, dim: int, keepdim: bool) -> Pair:
    """The element at `place(sorted values)` along `dim`, and its index."""
    rows = _last(self, dim)
    require(rows.shape[-1] > 0, "dimension {} of self must not be empty", dim, error=IndexError)
    order = stable_order(rows)
    index = order.gather(-1, place(rows.gather(-1, order)))
    picked = (rows.gather(-1, index), index)
    values, indices = (
        t.movedim(-1, dim) if keepdim and self.ndim else t.squeeze(-1) for t in picked
    )
    return values, indices


def _middle(ordered: Tensor, skips_nan: bool) -> Tensor:
    numbers, n = (ordered == ordered).sum(-1, keepdim=True), ordered.shape[-1]
    if skips_nan:
        return floor_div((numbers - 1).clamp(min=0), 2)
    return torch.where(numbers < n, numbers, floor_div(numbers - 1, 2))


@decomposition("aten.median.dim", upcast=False, dtypes=REALS)
@decomposition("aten.nanmedian.dim", upcast=False, dtypes=REALS, fixed={"skips_nan": True})
def median(self: Tensor, dim: int, keepdim: bool = False, *, skips_nan: bool = False) -> Pair:
    """The lower of the two middle elements. For `median`, the first NaN wins over both."""
    return _statistic(lambda ordered: _middle(ordered, skips_nan), self, dim, keepdim)


@decomposition("aten.median.default", upcast=False, dtypes=REALS)
@decomposition("aten.nanmedian.default", upcast=False, dtypes=REALS, fixed={"skips_nan": True})
def median_of_all(self: Tensor, *, skips_nan: bool = False) -> Tensor:
    """The lower median of all elements; NaN if there are none."""
    if guard_or_false(self.numel() == 0):
        return self.new_full((), math.nan, dtype=torch.float32)
    ordered = aten.sort.default(self.flatten())[0]
    return ordered.gather(0, _middle(ordered, skips_nan)).squeeze(0)


@decomposition("aten.kthvalue.default", upcast=False, dtypes=REALS)
def kthvalue(self: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Pair:
    """Element k - 1 of the stable order."""
    return _statistic(
        lambda t: t.new_full((*t.shape[:-1], 1), k - 1, dtype=torch.int64), self, dim, keepdim
    )


@decomposition("aten.mode.default", dtypes=NON_COMPLEX, upcast=False)
def mode(self: Tensor, dim: int = -1, keepdim: bool = False) -> Pair:
    """The smallest of the most frequent values, at its last occurrence."""

    def end_of_longest_run(ordered: Tensor) -> Tensor:
        n = ordered.shape[-1]
        lengths = count(n, starts_run(ordered).cumsum(-1) - 1)
        is_longest = lengths == lengths.amax(-1, keepdim=True)
        first = torch.where(is_longest, arange(n, ordered), n).amin(-1, keepdim=True)
        return lengths.cumsum(-1).gather(-1, first) - 1

    return _statistic(end_of_longest_run, self, dim, keepdim)


def _as_queries(value: Tensor | float, table: Tensor) -> tuple[Tensor, Tensor]:
    common = torch.result_type(table, value)
    require(common != torch.bool, "both operands are boolean", error=NotImplementedError)
    if not isinstance(value, Tensor):
        value = wrapped(value, common, table)
    return table.to(common), value.to(common)


@decomposition("aten.searchsorted", upcast=False, dtypes=NON_COMPLEX)
def searchsorted(
    sorted_sequence: Tensor,
    self: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Binary search."""
    require(side in (None, "left", "right"), "side must be 'left' or 'right', got {!r}", side)
    require(sorted_sequence.ndim > 0, "sorted_sequence must not be 0-D")
    table, queries = _as_queries(self, sorted_sequence)
    if sorter is not None:
        require_in_range("sorter", sorter, table.shape[-1])
        table = table.gather(-1, sorter)
    rows = queries.flatten() if table.ndim == 1 else queries
    return search(table, rows, right or side == "right").view(queries.shape)


@decomposition("aten.bucketize.Tensor", "aten.bucketize.Scalar", upcast=False, dtypes=NON_COMPLEX)
def bucketize(
    self: Tensor | float, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """Binary search in 1-D boundaries."""
    return searchsorted(boundaries, self, right=right)
