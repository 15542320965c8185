"""Gathers and scatters of whole rows, and the running sum of counts."""

from collections.abc import Sequence

import torch
from torch import Tensor

from decomps.blocks import indexing
from decomps.blocks.data_dependent import outside, raise_if_any
from decomps.core.diagnostics import Declined
from decomps.inductor.codegen.lowerings import indexing as lowered
from decomps.inductor.formulas.segment_reduce import add_sorted, is_worth_sorting
from metas.checks import FULL_FLOATS, INDICES, Size, guard_or_false


def take_rows(source: Tensor, index: Tensor, fill: Size | float = 0) -> Tensor:
    if source.is_complex() or index.ndim == 0:
        return NotImplemented
    if not isinstance(fill, int | float):
        is_spare = indexing.trailing(index >= source.shape[0], index.ndim + source.ndim - 1)
        return torch.where(
            is_spare, indexing.scalar(fill, source), lowered.take_rows(source, index, 0)
        )
    return lowered.take_rows(
        source, index, float(fill) if source.is_floating_point() else int(fill)
    )


def running_sum(counts: Tensor) -> Tensor:
    """Inductor would call the kernel of `cumsum`, which splits the generated function in two."""
    if counts.ndim != 1 or counts.is_floating_point() or not guard_or_false(counts.shape[0] > 1):
        return NotImplemented
    return lowered.running_sum(counts.long())


def _is_by_row(dim: int, index: Tensor, values: Tensor) -> bool:
    return dim % values.ndim == 0 and index.ndim == 1


def take(source: Tensor, dim: int, index: Tensor, fill: float = 0) -> Tensor:
    return take_rows(source, index, fill) if _is_by_row(dim, index, source) else NotImplemented


def reduce_into(
    size: Size, dim: int, index: Tensor, values: Tensor, reduce: str = "sum", initial: float = 0
) -> Tensor:
    if not _is_by_row(dim, index, values):
        return NotImplemented
    if reduce == "sum" and initial == 0 and is_worth_sorting(size, index.shape[0], values):
        return add_sorted(size, index, values, values.dtype)
    if values.dtype not in FULL_FLOATS + INDICES:
        return NotImplemented
    target = values.new_full((size + 1, *values.shape[1:]), initial)
    return lowered.scatter_rows(target, index, values, reduce)[:size]


def index_put(
    self: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    """A sum of whole rows, such as the backward of `x[index]`, as a sort and a segment sum."""
    index = indices[0] if len(indices) == 1 else None
    if not accumulate or index is None or index.dtype not in INDICES or index.ndim == 0:
        raise Declined("only sums of whole rows have a form for Inductor")
    size, shape = self.shape[0], (*index.shape, *self.shape[1:])
    if values.ndim > len(shape) or not is_worth_sorting(size, index.numel(), self):
        raise Declined("sorting these rows would cost more than adding them one by one")
    rows, index = values.expand(shape).flatten(0, index.ndim - 1), index.flatten().long()
    raise_if_any(outside(index + size, 2 * size), "index out of bounds")
    keys = torch.where(index < 0, index + size, index)
    return self + add_sorted(size, keys, rows, self.dtype)
