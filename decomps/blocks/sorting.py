"""Stable sorting and binary search, on top of Core ATen's sort, which need not be stable."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.indexing import arange, floor_div, pad, take
from decomps.blocks.loops import State, doubling
from decomps.core.entry import stays


def starts_run(values: Tensor, nans_differ: bool = True) -> Tensor:
    """Whether each element along the last dimension differs from the one before it."""
    before = pad(values, -1, 1, 0)[..., :-1]
    differs = values != before
    if values.is_floating_point() and not nans_differ:
        differs = differs & ~(values.isnan() & before.isnan())
    return differs | (arange(values.shape[-1], values) == 0)


def stable_order(
    values: Tensor, descending: bool = False, sort: Callable[..., Any] = torch.ops.aten.sort.default
) -> Tensor:
    """The indices that sort the last dimension. Ties are sorted again, by their indices."""
    if sort is torch.ops.aten.sort.default and not stays(sort, values, -1, descending):
        return sort(values, -1, descending)[1]  # its entry is stable
    ordered, order = sort(values, -1, descending)
    rank = starts_run(ordered, nans_differ=False).cumsum(-1)
    return order.gather(-1, sort(rank * values.shape[-1] + order, -1, False)[1])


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
