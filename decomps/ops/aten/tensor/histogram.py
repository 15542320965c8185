"""Histograms."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.data_dependent import raise_if_any, read_size
from decomps.blocks.factories import evenly_spaced
from decomps.blocks.indexing import add_rows, count, floor_div, or_spare, pad, scalar
from decomps.blocks.sorting import search
from decomps.core.registry import decomposition
from metas.checks import FLOATS, FULL_FLOATS, INTEGERS, Size, guard_or_false, require


@decomposition("aten.bincount", upcast=False, dtypes=INTEGERS)
def bincount(self: Tensor, weights: Tensor | None = None, minlength: Size = 0) -> Tensor:
    """How often each of 0 to the maximum occurs, or the sum of its weights."""
    require(self.ndim == 1 and minlength >= 0, "self must be 1-D, and minlength not negative")
    require(weights is None or weights.shape == self.shape, "weights must have the shape of self")
    raise_if_any(self < 0, "self must not be negative")
    size = read_size(pad(self.long() + 1, 0, 0, 1, minlength).amax())
    if weights is None:
        return count(size, self)
    return add_rows(size, self, weights if weights.dtype == torch.float32 else weights.double())


def _range(values: Tensor, given: Sequence[float] | None, margin: float) -> tuple[Tensor, Tensor]:
    if given is not None:
        low, high = (scalar(bound, values) for bound in given)
    elif guard_or_false(values.numel() == 0):
        low, high = scalar(0, values), scalar(1, values)
    else:
        low, high = values.amin(), values.amax()
    raise_if_any(~(low.isfinite() & high.isfinite()), "the range must be finite")
    raise_if_any(low > high, "the range must not be reversed")
    widening = (low == high).to(values.dtype) * margin
    return low - widening, high + widening


@decomposition("aten.histc", dtypes=FLOATS, cuda_dtypes=INTEGERS)
def histc(self: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """x falls in bin floor((x - min) bins / (max - min)). If min = max, the data set the range.

    CUDA also counts integers, in int64 and between truncated bounds.
    """
    values, is_integral = self.flatten(), self.dtype in INTEGERS
    if is_integral:
        values, min, max = values.long(), int(min), int(max)
    is_automatic = min == max and not guard_or_false(values.numel() == 0)
    low, high = _range(values, None if is_automatic else (min, max), margin=1)
    is_inside = (values >= low) & (values <= high)
    divide = floor_div if is_integral else torch.div
    place = torch.where(is_inside, divide((values - low) * bins, high - low), 0).long()
    return count(bins, or_spare(place.clamp(max=bins - 1), is_inside, bins))


def _points(self: Tensor) -> Tensor:
    return self.flatten(0, -2)


@decomposition("aten._histogramdd_bin_edges", dtypes=FULL_FLOATS)
def bin_edges(
    self: Tensor,
    bins: Sequence[int],
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> list[Tensor]:
    """Equal bins over the range of each coordinate."""
    edges = []
    for d, n in enumerate(bins):
        given = None if range is None else range[2 * d : 2 * d + 2]
        edges.append(evenly_spaced(*_range(_points(self)[:, d], given, margin=0.5), n + 1))
    return edges


@decomposition("aten._histogramdd_from_bin_tensors", dtypes=FULL_FLOATS)
def histogram_by_edges(
    self: Tensor, bins: Sequence[Tensor], *, weight: Tensor | None = None, density: bool = False
) -> Tensor:
    """Bins include their left edge, and the last its right edge too."""
    points, shape = _points(self), [edges.shape[0] - 1 for edges in bins]
    cell = points.new_zeros(points.shape[0], dtype=torch.int64)
    is_inside, volume = cell == 0, scalar(1, points)
    for d, (edges, n) in enumerate(zip(bins, shape, strict=True)):
        x = points[:, d]
        is_inside = is_inside & (x >= edges[0]) & (x <= edges[-1])
        cell = cell * n + (search(edges, x, right=True) - 1).clamp(max=n - 1)
        volume = volume[..., None] * (edges[1:] - edges[:-1])
    cells = math.prod(shape)
    cell = or_spare(cell, is_inside, cells)
    counts = count(cells, cell) if weight is None else add_rows(cells, cell, weight.flatten())
    counts = counts.to(self.dtype).view(shape)
    return counts / counts.sum() / volume if density else counts


@decomposition("aten._histogramdd_from_bin_cts", dtypes=FULL_FLOATS)
def histogram_by_counts(
    self: Tensor, bins: Sequence[int], *, range: Sequence[float] | None = None, **weighting: Any
) -> Tensor:
    """The histogram over equal bins."""
    return histogram_by_edges(self, bin_edges(self, bins, range=range), **weighting)


@decomposition("aten.histogram.bin_ct", "aten.histogram.bins_tensor", dtypes=FULL_FLOATS)
def histogram(
    self: Tensor,
    bins: Tensor | int = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> tuple[Tensor, Tensor]:
    """The histogram of all elements as points with one coordinate, and its edges."""
    points = self.reshape(self.numel(), 1)
    edges = bins if isinstance(bins, Tensor) else bin_edges(points, [bins], range=range)[0]
    return histogram_by_edges(points, [edges], weight=weight, density=density), edges
