"""Sums and maxima over the bins of boxes in images.

Images have the shape (N, P', Q', H, W, C), and results (boxes, P, Q, C). P' and Q' are 1 where all
bins read the same plane, and P and Q where each has its own. `image` gives each box's place in N.
A bin's weights are a product of one factor for each axis. Boxes stay in the first dimension,
as ExecuTorch cannot order strides that hold an unbacked size.

A bin with a known number of taps is a few gathers. A window whose size depends on data takes a
loop over the pixels of all windows, so the cost grows with the areas of the boxes. Where no loop
may be emitted, the cost grows with the size of the images.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from decomps.blocks.indexing import add_rows, arange, floor_div, or_spare, pad, scalar
from decomps.blocks.loops import State, ceil_log2, for_loop, may_loop
from decomps.blocks.segments import last_started, offsets_of
from decomps.blocks.windows import Filter
from decomps.core.diagnostics import NeedsLoop
from metas.checks import Size, upper_bound

_MIN_CHUNK = 1024


class Windows(NamedTuple):
    """Along one axis, each bin reads the pixels [start, end). Both have the shape (boxes, bins)."""

    start: Tensor
    end: Tensor

    @property
    def length(self) -> Tensor:
        return (self.end - self.start).clamp(min=0)

    def covering(self, size: Size) -> Tensor:
        pixel = arange(size, self.start)
        return (pixel >= self.start[..., None]) & (pixel < self.end[..., None])


class Bands(NamedTuple):
    """Windows, and a weight for every pixel of the axis, which is 0 outside them."""

    windows: Windows
    weight: Tensor


Axes = Sequence[Filter] | Sequence[Bands]
"""For y and x. A filter has the shape (boxes, bins, taps)."""


def _table(tensor: Tensor) -> Tensor:
    """A row of channels for each pixel or bin, and a spare row of zeros."""
    return pad(tensor.flatten(0, -2), 0, 0, 1)


def _read(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.flatten()).view(*rows.shape, table.shape[1])


def _origins(image: Tensor, shape: Sequence[Size]) -> Tensor:
    """The row at which each bin's plane starts."""
    _, rows, columns, height, width, _ = shape
    plane = arange(rows * columns, image).view(rows, columns)
    return (image[:, None, None] * (rows * columns) + plane) * (height * width)


def _taps(image: Tensor, shape: Sequence[Size], ys: Filter, xs: Filter) -> Iterator[State]:
    """Rows of the table and their weights, for one tap along y at a time, to spare memory."""
    height, width = shape[3:5]
    y, y_weight = (part[..., None, None] for part in ys)
    x, x_weight = (part[:, None, None] for part in xs)
    rows = _origins(image, shape)[:, :, None, :, None] + y * width + x
    rows = or_spare(rows, (y < height) & (x < width), math.prod(shape[:-1]))
    weights = (y_weight * x_weight)[..., None]
    return ((rows[:, :, tap], weights[:, :, tap]) for tap in range(y.shape[2]))


class _BinPixelPairs(NamedTuple):
    """Pairs of a bin and a pixel in its window. Padding pairs have the spare bin."""

    bin: Tensor
    pixel: Tensor
    y: Tensor
    """The place in the flattened weights of that axis."""
    x: Tensor


def _fold(
    combine: Callable[..., Tensor],
    initial: Tensor,
    given: Sequence[Tensor],
    image: Tensor,
    shape: Sequence[Size],
    ys: Windows,
    xs: Windows,
) -> Tensor:
    """`state = combine(state, links, *given)`, for one chunk of links after another.

    Each step copies the state, so a chunk has at least as many links as the state has rows.
    """

    def first_weight(axis: Windows, size: Size) -> Tensor:
        return arange(axis.start.numel(), image).view(axis.start.shape) * size + axis.start

    def step(i: Tensor, state: Tensor, *rest: Tensor) -> State:
        places, offsets, records, width, *given = rest
        first = i * places.shape[0]
        bins = last_started(offsets - first, places.shape[0])
        offset, length, corner, y, x = records.index_select(0, bins).unbind(1)
        inner = torch.where(length > 0, first + places - offset, 0)
        down = floor_div(inner, length.clamp(min=1))
        right = inner - down * length
        links = _BinPixelPairs(bins, corner + down * width + right, y + down, x + right)
        return (combine(state, links, *given),)

    height, width = shape[3:5]
    areas = ys.length[:, :, None] * xs.length[:, None]
    offsets = offsets_of(areas.flatten())
    fields = (
        offsets[:-1].view(areas.shape),
        xs.length[:, None],
        _origins(image, shape) + ys.start[:, :, None] * width + xs.start[:, None],
        first_weight(ys, height)[:, :, None],
        first_weight(xs, width)[:, None],
    )
    records = _table(torch.stack([field.expand(areas.shape) for field in fields], 3))
    chunk = initial.shape[0] + _MIN_CHUNK
    steps = floor_div(offsets[-1] + (chunk - 1), chunk)
    fixed = (arange(chunk, image), offsets, records, scalar(width, image))
    return for_loop(steps, step, (initial,), (*fixed, *given))[0]


def _sum_by_loop(
    source: Tensor, image: Tensor, shape: Sequence[Size], ys: Bands, xs: Bands, to_pixels: bool
) -> Tensor:
    def add(
        sums: Tensor, links: _BinPixelPairs, table: Tensor, along_y: Tensor, along_x: Tensor
    ) -> Tensor:
        read, write = (links.bin, links.pixel) if to_pixels else (links.pixel, links.bin)
        weight = along_y.index_select(0, links.y) * along_x.index_select(0, links.x)
        terms = table.index_select(0, read) * weight[:, None]
        return sums.scatter_add(0, write[:, None].expand(terms.shape), terms)

    leading = shape[:-1] if to_pixels else (*ys.weight.shape[:2], xs.weight.shape[1])
    zeros = source.new_zeros((math.prod(leading) + 1, shape[-1]))
    weights = (pad(axis.weight.flatten(), 0, 0, 1) for axis in (ys, xs))
    sums = _fold(add, zeros, (_table(source), *weights), image, shape, ys.windows, xs.windows)
    return sums[:-1].view(*leading, shape[-1])


def _sum_by_products(
    source: Tensor, image: Tensor, shape: Sequence[Size], ys: Bands, xs: Bands, to_pixels: bool
) -> Tensor:
    """Two matrix products for each row of bins.

    A product would spread a value that is not finite over all results. So two more sets of
    channels mark the infinities of each sign, and a NaN as both. No weight is negative.
    """
    marks = [(~each).to(source.dtype) for each in (source < math.inf, source > -math.inf)]
    values = torch.cat([torch.where(source.isfinite(), source, 0), *marks], -1)
    (batch, rows, columns, height, width, depth), channels = shape, values.shape[-1]
    boxes, bin_columns = xs.weight.shape[:2]
    is_own = (image[:, None] == arange(batch, image)).to(source.dtype)
    along_y = (is_own[:, None, :, None] * ys.weight[:, :, None]).flatten(2).unbind(1)
    along_x = xs.weight.view(boxes, columns, bin_columns // columns, width)
    if to_pixels:
        bins = values.unflatten(2, along_x.shape[1:3]).unbind(1)
        parts = [
            y.t() @ (along_x.mT @ row).flatten(1) for y, row in zip(along_y, bins, strict=True)
        ]
        sums = torch.stack(parts) if rows > 1 else sum(parts[1:], parts[0])
        sums = sums.view(rows, batch, height, columns, width, channels).permute(1, 0, 3, 2, 4, 5)
    else:
        planes = values.permute(1, 0, 3, 2, 4, 5).flatten(3).flatten(1, 2).unbind(0)
        lines = (y @ planes[row % rows] for row, y in enumerate(along_y))
        parts = [along_x @ line.view(boxes, columns, width, channels) for line in lines]
        sums = torch.stack(parts, 1).flatten(2, 3)
    finite, above, below = (sums.narrow(-1, part * depth, depth) for part in range(3))
    total = torch.where(above > 0, math.inf, finite)
    return torch.where(below > 0, total - math.inf, total)


def _sum_over_bands(
    source: Tensor, image: Tensor, shape: Sequence[Size], axes: Axes, to_pixels: bool
) -> Tensor:
    ys, xs = axes
    assert isinstance(ys, Bands) and isinstance(xs, Bands)
    has_bins = ys.weight.shape[1] > 0 and xs.weight.shape[1] > 0
    if not has_bins:
        pooled = (*ys.weight.shape[:2], xs.weight.shape[1], shape[-1])
        return source.new_zeros(shape if to_pixels else pooled)
    method = _sum_by_loop if may_loop() else _sum_by_products
    return method(source, image, shape, ys, xs, to_pixels)


def weighted_sums(images: Tensor, image: Tensor, axes: Axes) -> Tensor:
    ys, xs = axes
    if not (isinstance(ys, Filter) and isinstance(xs, Filter)):
        return _sum_over_bands(images, image, images.shape, axes, to_pixels=False)
    table = _table(images)
    parts = (
        (_read(table, rows) * weight).sum(3) for rows, weight in _taps(image, images.shape, ys, xs)
    )
    return sum(parts, next(parts))


def weighted_sums_transposed(
    grad: Tensor, image: Tensor, axes: Axes, shape: Sequence[Size]
) -> Tensor:
    """The gradient of `weighted_sums`, for images of this shape."""
    ys, xs = axes
    if not (isinstance(ys, Filter) and isinstance(xs, Filter)):
        return _sum_over_bands(grad, image, shape, axes, to_pixels=True)
    parts = (
        add_rows(
            math.prod(shape[:-1]), rows.flatten(), (grad[:, :, :, None] * weight).flatten(0, 3)
        )
        for rows, weight in _taps(image, shape, ys, xs)
    )
    return sum(parts, next(parts)).view(shape)


def _maxima_by_loop(images: Tensor, image: Tensor, ys: Windows, xs: Windows) -> State:
    """One pass finds the maxima, and a second the first pixel that has them."""
    nowhere = torch.iinfo(torch.int32).max

    def update_maxima(peaks: Tensor, links: _BinPixelPairs, table: Tensor) -> Tensor:
        values = table.index_select(0, links.pixel)
        return peaks.scatter_reduce(0, links.bin[:, None].expand(values.shape), values, "amax")

    def update_argmax(
        places: Tensor, links: _BinPixelPairs, table: Tensor, peaks: Tensor, area: Tensor
    ) -> Tensor:
        is_peak = table.index_select(0, links.pixel) == peaks.index_select(0, links.bin)
        found = torch.where(is_peak, (links.pixel % area).int()[:, None], nowhere)
        return places.scatter_reduce(0, links.bin[:, None].expand(found.shape), found, "amin")

    pooled = (*ys.start.shape, xs.start.shape[1], images.shape[-1])
    table, where = _table(images), (image, images.shape, ys, xs)
    peaks = table.new_full((math.prod(pooled[:-1]) + 1, pooled[-1]), -math.inf)
    peaks = _fold(update_maxima, peaks, (table,), *where)
    places = torch.full_like(peaks, nowhere, dtype=torch.int32)
    area = scalar(images.shape[3] * images.shape[4], image)
    places = _fold(update_argmax, places, (table, peaks, area), *where)
    return peaks[:-1].view(pooled), places[:-1].view(pooled)


def _first_maximum(one: State, other: State) -> State:
    """The larger of two (value, position) pairs; of a tie, the one at the earlier position."""
    wins = (other[0] > one[0]) | ((other[0] == one[0]) & (other[1] < one[1]))
    return tuple(torch.where(wins, new, old) for old, new in zip(one, other, strict=True))


def _runs(pair: State, dim: int) -> Iterator[State]:
    """The maxima of the runs of 1, 2, 4, ... pixels that start at each pixel."""
    size = pair[0].shape[dim]
    yield pair
    for level in range(ceil_log2(size + 1) - 1):
        later = (arange(size, pair[0]) + (1 << level)).clamp(max=size - 1)
        pair = _first_maximum(pair, tuple(part.index_select(dim, later) for part in pair))
        yield pair


def _two_runs(axis: Windows, size: Size) -> tuple[Tensor, State]:
    """The level of the longest runs that fit each window, and the starts of two that cover it."""
    length = axis.length
    level, span = torch.zeros_like(length), torch.ones_like(length)
    for power in range(1, ceil_log2(size + 1)):
        fits = length >= 1 << power
        level, span = torch.where(fits, power, level), torch.where(fits, 1 << power, span)
    return level, (axis.start, (axis.end - span).clamp(min=0))


def _maxima_by_doubling(images: Tensor, image: Tensor, ys: Windows, xs: Windows) -> State:
    """A window is the union of four blocks whose sides are powers of two (a sparse table)."""
    values = images[:, 0, 0]
    batch, height, width, _ = values.shape
    places = arange(height * width, image).int().view(height, width, 1).expand(values.shape)
    tall = tuple(torch.cat(parts) for parts in zip(*_runs((values, places), 1), strict=True))
    (y_level, tops), (x_level, lefts) = _two_runs(ys, height), _two_runs(xs, width)
    lines = [((y_level * batch + image[:, None]) * height + y) * width for y in tops]
    corners = [line[:, :, None] + x[:, None] for line in lines for x in lefts]
    rows = torch.stack(corners, 1).clamp(max=math.prod(tall[0].shape[:3]))
    found: State = ()
    for level, blocks in enumerate(_runs(tall, 2)):
        read = tuple(_read(_table(part), rows) for part in blocks)
        is_here = (x_level == level)[:, None, None, :, None]
        pairs = zip(read, found or read, strict=True)
        found = tuple(torch.where(is_here, new, old) for new, old in pairs)
    for half in (2, 1):
        found = _first_maximum(*(tuple(t[:, at : at + half] for t in found) for at in (0, half)))
    return tuple(part[:, 0] for part in found)


def decline_unless_maxima_are_bounded(height: Size, width: Size) -> None:
    if not may_loop() and None in (upper_bound(height), upper_bound(width)):
        raise NeedsLoop("it needs a loop over an image whose size has no bound, and unroll is set")


def maxima(images: Tensor, image: Tensor, ys: Windows, xs: Windows) -> State:
    """The maximum of each window, and its first place in the plane; anything for an empty window.

    All bins read the same plane, which holds no NaN.
    """
    return (_maxima_by_loop if may_loop() else _maxima_by_doubling)(images, image, ys, xs)
