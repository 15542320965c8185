"""Pooling over regions of interest: each box is cut into bins, and each bin gives one value.

In the position-sensitive forms, bin (p, q) of result channel c reads channel (c P + p) Q + q.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from decomps.blocks import regions
from decomps.blocks.data_dependent import raise_if_any, require_in_range
from decomps.blocks.indexing import add_rows, arange, or_spare, reduce_into, scalar
from decomps.blocks.precision import upcast
from decomps.blocks.regions import Bands, Windows
from decomps.blocks.windows import Filter
from decomps.core.registry import decomposition
from metas.checks import Size, opmath_dtype
from metas.outputs import on_cpu

Sizes = Sequence[Size]
_SHARED = (1, 1)
"""The planes of an image whose channels serve all bins."""


def _planes_shape(shape: Sizes, planes: Sizes) -> Sizes:
    batch, channels, height, width = shape
    return (batch, *planes, height, width, channels // (planes[0] * planes[1]))


def _as_planes(input: Tensor, planes: Sizes) -> Tensor:
    return input.unflatten(1, (_planes_shape(input.shape, planes)[-1], *planes)).movedim(1, -1)


def _image_of(rois: Tensor, batch: Size) -> Tensor:
    raise_if_any(~rois.isfinite(), "rois must be finite")
    image = rois[:, 0].long()
    require_in_range("the image index in rois", image, batch)
    return image


def _edges(rois: Tensor, spatial_scale: float) -> list[tuple[Tensor, Tensor]]:
    """The first and the last coordinate of each box in pixels, as columns, for y and for x."""
    left, top, right, bottom = (rois[:, 1:] * scalar(spatial_scale, rois))[..., None].unbind(1)
    return [(top, bottom), (left, right)]


def _channel_mapping(output: Tensor) -> Tensor:
    channels = arange(math.prod(output.shape[1:]), output).int()
    return channels.view(output.shape[1:]).expand(output.shape)


def _mean(input: Tensor, rois: Tensor, planes: Sizes, axes: regions.Axes, count: Tensor) -> Tensor:
    image = _image_of(rois, input.shape[0])
    sums = regions.weighted_sums(_as_planes(upcast(input), planes), image, axes)
    return (sums / count[..., None]).movedim(-1, 1)


def _mean_backward(
    grad: Tensor, rois: Tensor, planes: Sizes, axes: regions.Axes, count: Tensor, shape: Sizes
) -> Tensor:
    shares = upcast(grad).movedim(1, -1) / count.clamp(min=1)[..., None]
    image, planar = _image_of(rois, shape[0]), _planes_shape(shape, planes)
    return (
        regions.weighted_sums_transposed(shares, image, axes, planar).movedim(-1, 1).flatten(1, 3)
    )


def _require_own_mapping(channel_mapping: Tensor) -> None:
    is_other = channel_mapping != _channel_mapping(channel_mapping)
    raise_if_any(is_other, "channel_mapping must be the one that the forward op gave")


def _linear_taps(at: Tensor, exists: Tensor | None, size: Size) -> Filter:
    """Two taps for each sample. Up to a pixel outside, it reads the border; beyond, nothing."""
    is_near = (at >= -1) & (at <= size)
    is_near = is_near if exists is None else is_near & exists
    at = torch.where(is_near, at, 0).clamp(0, size - 1)
    fraction, low = at - at.floor(), at.floor().long()
    pixels = [or_spare(pixel, is_near, size) for pixel in (low, (low + 1).clamp(max=size - 1))]
    return Filter(torch.cat(pixels, 2), torch.cat([1 - fraction, fraction], 2))


def _sampled_axis(
    first: Tensor, extent: Tensor, bins: Size, size: Size, sampling_ratio: int
) -> tuple[Filter | Bands, Tensor]:
    """The weights of evenly spaced samples in each bin, and their number for each box."""
    length = (extent / bins)[..., None]
    start = first[..., None] + arange(bins, first).to(first.dtype)[:, None] * length
    if sampling_ratio > 0:
        sample = arange(sampling_ratio, first).to(first.dtype)
        at = start + (sample + 0.5) * length / sampling_ratio
        return _linear_taps(at, None, size), torch.full_like(length, sampling_ratio)
    # Samples lie over half a pixel apart, which bounds the number of those that reach the image.
    count = length.ceil()
    spacing = torch.where(count > 1, length / count, 1)
    skipped = (((-1 - start) / spacing).floor() - 2).clamp(min=0)
    sample = skipped + arange(2 * size + 8, first).to(first.dtype)
    pixel, weight = _linear_taps(start + (sample + 0.5) * length / count, sample < count, size)
    windows = Windows(pixel.amin(2), torch.where(pixel < size, pixel + 1, 0).amax(2))
    return Bands(windows, reduce_into(size, 2, pixel, weight)), count


def _sampled(
    rois: Tensor, spatial_scale: float, bins: Sizes, sizes: Sizes, ratio: int, aligned: bool
) -> tuple[regions.Axes, Tensor]:
    axes, counts = [], []
    for (first, last), *axis in zip(_edges(rois, spatial_scale), bins, sizes, strict=True):
        if aligned:
            first, last = first - 0.5, last - 0.5
        extent = last - first if aligned else (last - first).clamp(min=1)
        weights, count = _sampled_axis(first, extent, axis[0], axis[1], ratio)
        axes.append(weights)
        counts.append(count)
    return axes, counts[0] * counts[1]  # type: ignore[return-value]


@decomposition("torchvision.roi_align")
def roi_align(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: Size,
    pooled_width: Size,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """The mean of a grid of bilinear samples in each bin.

    The grid has `sampling_ratio` points along each axis or, if that is not positive, one for each
    pixel of the bin. Unless `aligned`, a box is at least a pixel wide and high.
    """
    bins = (pooled_height, pooled_width)
    axes, count = _sampled(rois, spatial_scale, bins, input.shape[2:], sampling_ratio, aligned)
    if aligned and sampling_ratio <= 0 and on_cpu(input):
        raise_if_any(count < 0, "rois must not have a negative width or height")
    return _mean(input, rois, _SHARED, axes, count.clamp(min=1))


@decomposition("torchvision._roi_align_backward")
def roi_align_backward(
    grad: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: Size,
    pooled_width: Size,
    batch_size: Size,
    channels: Size,
    height: Size,
    width: Size,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """Each pixel gets the gradient of a bin by its weight in that bin."""
    bins, shape = (pooled_height, pooled_width), (batch_size, channels, height, width)
    axes, count = _sampled(rois, spatial_scale, bins, shape[2:], sampling_ratio, aligned)
    return _mean_backward(grad, rois, _SHARED, axes, count, shape)


@decomposition("torchvision.ps_roi_align")
def ps_roi_align(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: Size,
    pooled_width: Size,
    sampling_ratio: int,
) -> tuple[Tensor, Tensor]:
    """As an aligned `roi_align`, with channels for each bin. A bin with no sample is NaN."""
    bins = (pooled_height, pooled_width)
    axes, count = _sampled(rois, spatial_scale, bins, input.shape[2:], sampling_ratio, True)
    output = _mean(input, rois, bins, axes, count)
    return output, _channel_mapping(output)


@decomposition("torchvision._ps_roi_align_backward")
def ps_roi_align_backward(
    grad: Tensor,
    rois: Tensor,
    channel_mapping: Tensor,
    spatial_scale: float,
    pooled_height: Size,
    pooled_width: Size,
    sampling_ratio: int,
    *shape: Size,
) -> Tensor:
    """Each pixel gets the gradient of a bin by its weight in that bin."""
    _require_own_mapping(channel_mapping)
    bins = (pooled_height, pooled_width)
    axes, count = _sampled(rois, spatial_scale, bins, shape[2:], sampling_ratio, True)
    return _mean_backward(grad, rois, bins, axes, count, shape)


def _rounded(x: Tensor) -> Tensor:
    """To the nearest integer, with halves away from zero."""
    whole = upcast(x).trunc()
    return (whole + (2 * (x - whole)).trunc()).long()


def _whole_pixels(
    rois: Tensor, spatial_scale: float, bins: Sizes, limits: Sizes, includes_last: bool
) -> list[Windows]:
    """The bins of boxes that are rounded to pixels, widened to whole pixels and cut at `limits`.

    Rounding decides which pixels a bin has, so this computes in the kernel's dtype.
    """
    axes = []
    for edges, count, limit in zip(_edges(rois, spatial_scale), bins, limits, strict=True):
        first, last = map(_rounded, edges)
        extent = (last - first + int(includes_last)).clamp(min=1).to(rois.dtype)
        cuts = arange(count + 1, rois).to(rois.dtype) * (extent / torch.sym_max(count, 1))
        ends = (cuts[:, :-1].floor(), cuts[:, 1:].ceil())
        limit = torch.sym_max(limit, 0)
        axes.append(Windows(*((end.long() + first).clamp(0, limit) for end in ends)))
    return axes


def _areas(ys: Windows, xs: Windows) -> Tensor:
    return ys.length[:, :, None] * xs.length[:, None]


@decomposition("torchvision.roi_pool", upcast=False)
def roi_pool(
    input: Tensor, rois: Tensor, spatial_scale: float, pooled_height: Size, pooled_width: Size
) -> tuple[Tensor, Tensor]:
    """The first maximum of each bin, and its place in the image. An empty bin gives 0 at -1.

    The search starts from the lowest float32, at -1, and passes over NaN.
    """
    regions.decline_unless_maxima_are_bounded(*input.shape[2:])
    bins, lowest = (pooled_height, pooled_width), torch.finfo(torch.float32).min
    ys, xs = _whole_pixels(rois, spatial_scale, bins, input.shape[2:], includes_last=True)
    images = _as_planes(upcast(input), _SHARED)
    images = torch.where(images > lowest, images, lowest)
    peaks, places = regions.maxima(images, _image_of(rois, input.shape[0]), ys, xs)
    has_pixels = _areas(ys, xs)[..., None] > 0
    argmax = torch.where(has_pixels & (peaks > lowest), places, -1)
    return torch.where(has_pixels, peaks, 0).movedim(-1, 1), argmax.movedim(-1, 1)


@decomposition("torchvision._roi_pool_backward")
def roi_pool_backward(
    grad: Tensor,
    rois: Tensor,
    argmax: Tensor,
    spatial_scale: float,
    pooled_height: Size,
    pooled_width: Size,
    batch_size: Size,
    channels: Size,
    height: Size,
    width: Size,
) -> Tensor:
    """The gradient of each bin goes to its maximum."""
    require_in_range("argmax", argmax + 1, height * width + 1)
    plane = _image_of(rois, batch_size)[:, None] * channels + arange(channels, grad)
    total = batch_size * channels * height * width
    place = or_spare(plane[..., None, None] * (height * width) + argmax, argmax >= 0, total)
    return add_rows(total, place.flatten(), grad.flatten()).view(
        batch_size, channels, height, width
    )


def _uniform(axes: Sequence[Windows], sizes: Sizes, like: Tensor) -> tuple[list[Bands], Tensor]:
    """Weights of 1 within the windows, and the number of pixels in each bin, or 1 for none."""
    dtype = opmath_dtype(like.dtype)
    bands = [Bands(axis, axis.covering(n).to(dtype)) for axis, n in zip(axes, sizes, strict=True)]
    return bands, _areas(*axes).clamp(min=1).to(dtype)


@decomposition("torchvision.ps_roi_pool", upcast=False)
def ps_roi_pool(
    input: Tensor, rois: Tensor, spatial_scale: float, pooled_height: Size, pooled_width: Size
) -> tuple[Tensor, Tensor]:
    """The mean of each bin in its own channels, or 0. No bin has the image's last row or column."""
    bins, sizes = (pooled_height, pooled_width), input.shape[2:]
    axes = _whole_pixels(rois, spatial_scale, bins, [n - 1 for n in sizes], includes_last=False)
    output = _mean(input, rois, bins, *_uniform(axes, sizes, input))
    return output, _channel_mapping(output)


@decomposition("torchvision._ps_roi_pool_backward", upcast=False)
def ps_roi_pool_backward(
    grad: Tensor,
    rois: Tensor,
    channel_mapping: Tensor,
    spatial_scale: float,
    pooled_height: Size,
    pooled_width: Size,
    *shape: Size,
) -> Tensor:
    """The pixels of a bin share its gradient. The last row and column do count here."""
    _require_own_mapping(channel_mapping)
    bins = (pooled_height, pooled_width)
    axes = _whole_pixels(rois, spatial_scale, bins, shape[2:], includes_last=False)
    return _mean_backward(grad, rois, bins, *_uniform(axes, shape[2:], grad), shape)
