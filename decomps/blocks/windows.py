"""Pooling and resampling, one axis at a time.

Each output place along an axis reads a window of input places. An `index` has the shape
(outputs, window); the spare slot marks places that a window lacks.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from decomps.blocks.indexing import arange, floor_div, or_spare, reduce_into, trailing
from decomps.blocks.indexing import pad as padded
from metas.checks import Size


class Filter(NamedTuple):
    index: Tensor  # type: ignore[assignment]
    weight: Tensor


def spans(starts: Tensor, ends: Tensor, width: Size, size: Size) -> Tensor:
    """The windows [start, end), cut to the input."""
    index = starts[..., None] + arange(width, starts)
    return or_spare(index, (index >= 0) & (index < ends.clamp(max=size)[..., None]), size)


def adaptive_bounds(size: Size, outputs: Size, like: Tensor) -> tuple[Tensor, Tensor, Size]:
    """floor(i size / outputs), ceil((i + 1) size / outputs), and a width that none exceeds."""
    i, parts = arange(outputs, like), torch.sym_max(outputs, 1)
    return (
        floor_div(i * size, parts),
        floor_div((i + 1) * size + (parts - 1), parts),
        size // parts + 2,
    )


def apply(values: Tensor, filters: Sequence[Filter]) -> Tensor:
    """The weighted sum over each window, for each of the last axes."""
    for dim, (index, weight) in reversed(list(enumerate(filters, values.ndim - len(filters)))):
        read = (
            padded(values, dim, 0, 1).index_select(dim, index.flatten()).unflatten(dim, index.shape)
        )
        values = (read * trailing(weight, read.ndim - dim)).sum(dim + 1)
    return values


def apply_transposed(grad: Tensor, filters: Sequence[Filter], sizes: Sequence[Size]) -> Tensor:
    """The gradient of `apply`, for an input whose last axes have `sizes`."""
    for dim, (index, weight) in enumerate(filters, grad.ndim - len(filters)):
        shares = grad.unsqueeze(dim + 1) * trailing(weight.expand(index.shape), grad.ndim + 1 - dim)
        slots = index.flatten()[(None,) * dim]
        grad = reduce_into(sizes[dim - grad.ndim], dim, slots, shares.flatten(dim, dim + 1))
    return grad


def maxima(values: Tensor, windows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The maximum over the windows of the last axes, and its flat place in those axes.

    The first maximum wins, but the last NaN. Windows use repeats instead of the spare slot, and
    may have leading dimensions that broadcast with those of `values`.
    """
    lead = values.ndim - len(windows)
    extents = values.shape[lead:]
    places = arange(math.prod(extents), values).view(extents).expand(values.shape)
    for dim, index in reversed(list(enumerate(windows, lead))):
        flat = index.flatten(-2)
        flat = flat.view(*flat.shape[:-1], *[1] * (dim - lead), flat.shape[-1])
        shape = (*values.shape[:dim], flat.shape[-1], *values.shape[dim + 1 :])
        spread = flat[(..., *[None] * (values.ndim - 1 - dim))].expand(shape)
        values, places = (
            t.gather(dim, spread).unflatten(dim, index.shape[-2:]) for t in (values, places)
        )
        peak = values.amax(dim + 1, keepdim=True)
        first = torch.where(values == peak, places, math.prod(extents)).amin(dim + 1)
        last_nan = torch.where(values.isnan(), places, -1).amax(dim + 1)
        values, places = peak.squeeze(dim + 1), torch.where(last_nan >= 0, last_nan, first)
    return values, places
