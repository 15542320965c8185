"""Reductions over segments of rows, and scatters that a counting sort turns into them."""

import math

import torch
from torch import Tensor

from decomps.blocks.data_dependent import outside
from decomps.blocks.indexing import count, or_spare, pad, scalar
from decomps.blocks.precision import upcast
from decomps.blocks.segments import offsets_of
from decomps.inductor.codegen.lowerings import segment_reduce as lowered
from decomps.inductor.codegen.lowerings.common import realized
from decomps.inductor.policy import SHORT_ROW, hint
from metas.checks import Size, guard_or_false

_MOST_TARGETS_PER_ROW = 4
"""A target with more rows than this for each added row is mostly untouched, so is not sorted."""
_FEW_COLUMNS = 32


def bounds_of(offsets: Tensor, rows: Size, limit: Size | None = None) -> tuple[Tensor, Tensor]:
    """Where each segment starts and ends. They are clamped, as the offsets' check may run later."""
    offsets = offsets.long().clamp(0, rows)
    starts, ends = offsets[:-1], offsets[1:]
    return starts, ends if limit is None else starts + (ends - starts).clamp(max=limit)


def _serves(rows: Tensor, reduce: str) -> bool:
    is_float = rows.dtype in (torch.float32, torch.float64)
    return not guard_or_false(rows.numel() == 0) and (
        is_float or (rows.dtype == torch.int64 and reduce == "sum")
    )


def _with_initial(result: Tensor, reduce: str, initial: float) -> Tensor:
    kind = lowered.REDUCTIONS[reduce]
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
    return _with_initial(
        lowered.reduce_segments(values, values, *bounds, None, reduce), reduce, initial
    )


def is_worth_sorting(size: Size, keys: Size, like: Tensor) -> bool:
    """Whether to sort that many `keys` in range(size), to add rows as wide as those of `like`."""
    is_dense = 0 < hint(size) <= _MOST_TARGETS_PER_ROW * hint(keys)
    is_served = like.dtype in (torch.bfloat16, torch.float32, torch.float64, torch.int64)
    return is_served and is_dense and hint(math.prod(like.shape[1:])) > SHORT_ROW


def add_sorted(size: Size, keys: Tensor, rows: Tensor, dtype: torch.dtype) -> Tensor:
    """`add_rows` by a stable counting sort, so each sum adds its terms in their original order.

    The sums have at least 32 bits, and are rounded to `dtype` as they are stored.
    """
    keys = realized(or_spare(keys.long(), ~outside(keys, size), size))
    offsets = offsets_of(count(size, keys))
    order = lowered.sort_positions(pad(offsets + (size + 1), 0, 0, keys.shape[0]), keys)[size + 1 :]
    like = rows.new_empty((), dtype=dtype)
    return lowered.reduce_segments(like, upcast(rows), offsets[:-1], offsets[1:], order, "sum")


def outer_sums(left: Tensor, right: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """For each segment, the sum of the outer products of its rows' last dimensions."""
    if guard_or_false(left.numel() * right.numel() * starts.numel() == 0):
        return left.new_zeros(starts.shape[0], *left.shape[1:], right.shape[-1])
    if hint(right.shape[-1]) < min(_FEW_COLUMNS, hint(left.shape[-1])):  # too narrow for vectors
        return lowered.outer_sums(right, left, starts, ends).mT
    return lowered.outer_sums(left, right, starts, ends)
