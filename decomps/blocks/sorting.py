"""Stable sorting and binary search, on top of Core ATen's sort, which need not be stable."""

import torch
from torch import Tensor

from decomps.blocks.indexing import arange, floor_div, pad, take
from decomps.blocks.loops import State, doubling
from decomps.core.entry import backend_supports


def starts_run(values: Tensor, nans_differ: bool = True) -> Tensor:
    """Whether each element along the last dimension differs from the one before it."""
    before = pad(values, -1, 1, 0)[..., :-1]
    differs = values != before
    if values.is_floating_point() and not nans_differ:
        differs = differs & ~(values.isnan() & before.isnan())
    return differs | (arange(values.shape[-1], values) == 0)


def _tie_breaking_keys(ordered: Tensor, order: Tensor, then: Tensor | None = None) -> Tensor:
    """Keys that sort as `ordered` does; ties go by `then`, and then by their indices."""
    rank = starts_run(ordered, nans_differ=False).cumsum(-1)
    return (rank if then is None else 2 * rank + then) * ordered.shape[-1] + order


def stable_order(values: Tensor, descending: bool = False) -> Tensor:
    """The indices that sort the last dimension. Ties are sorted again, by their indices."""
    sort = torch.ops.aten.sort.default
    ordered, order = sort(values, -1, descending)
    if not backend_supports(sort, values, -1, descending):
        return order  # the decomposition of `sort` is stable
    return order.gather(-1, sort(_tie_breaking_keys(ordered, order), -1)[1])


def order_by_topk(values: Tensor, descending: bool) -> Tensor:
    """As `stable_order`. A backend's `topk` may misplace NaN, so NaN becomes infinity first."""
    size, is_late = values.shape[-1], None
    is_nan = values.isnan() if values.is_floating_point() else None
    keys = values if is_nan is None else torch.where(is_nan, torch.inf, values)
    ordered, order = keys.topk(size, -1, descending)
    if is_nan is not None:
        is_late = (~is_nan if descending else is_nan).gather(-1, order)
    return order.gather(-1, _tie_breaking_keys(ordered, order, is_late).topk(size, -1, False)[1])


def search(table: Tensor, queries: Tensor, right: bool) -> Tensor:
    """Where each query belongs in the sorted last dimension of `table`. NaN belongs at the end."""

    def halve(_step: object, low: Tensor, high: Tensor, table: Tensor, queries: Tensor) -> State:
        middle = floor_div(low + high, 2)
        pivot = take(table, -1, middle)
        is_at_or_before = (pivot > queries if right else pivot >= queries) | (low == high)
        return torch.where(is_at_or_before, low, middle + 1), torch.where(
            is_at_or_before, middle, high
        )

    low, size = torch.zeros_like(queries, dtype=torch.int64), table.shape[-1]
    return doubling(size + 1, halve, (low, low + size), (table, queries))[0]
