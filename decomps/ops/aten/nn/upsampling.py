"""Resizing images."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.blocks import windows
from decomps.blocks.delegating import call_composite, call_torch_decomposition
from decomps.blocks.indexing import arange, floor_div, scalar
from decomps.blocks.precision import upcast
from decomps.blocks.windows import Filter
from decomps.core.registry import decomposition
from decomps.ops.aten.nn.interpolation import interpolate_linearly, interpolation_taps, is_ambiguous
from metas.checks import FULL_FLOATS, HALVES, Size, guard_or_false
from metas.ops.aten.upsampling import FAULT, OFF_BY_A_LEVEL


@decomposition("aten.upsample_nearest1d", "aten.upsample_nearest2d", use_meta=False, replaces=FAULT)
@decomposition("aten.upsample_nearest3d", use_meta=False, replaces=FAULT)
@decomposition("aten._upsample_nearest_exact1d", use_meta=False, replaces=FAULT)
@decomposition("aten._upsample_nearest_exact2d", use_meta=False, replaces=FAULT)
@decomposition("aten._upsample_nearest_exact3d", use_meta=False, replaces=FAULT)
def nearest(*args: Any) -> Tensor:
    """Output i reads input floor(i s), or if exact floor((i + 1/2) s), with s in float32."""
    return call_composite(*args)


def _triangle(x: Tensor) -> Tensor:
    return (1 - x).clamp(min=0)


def _cubic(x: Tensor) -> Tensor:
    """Keys' kernel with a = -0.5."""
    outer = torch.where(x < 2, ((-0.5 * x + 2.5) * x - 4) * x + 2, 0)
    return torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, outer)


def _lanczos(x: Tensor) -> Tensor:
    """sinc(x) sinc(x / 3)."""
    angle = math.pi * x
    lobes = 3 * angle.sin() * (angle / 3).sin() / (angle * angle)
    return torch.where(x == 0, 1, torch.where(x < 3, lobes, 0))


_KERNEL_OF_RADIUS = {1: _triangle, 2: _cubic, 3: _lanczos}
_PIXELS = (*FULL_FLOATS, torch.uint8)


def _antialiasing(
    radius: int, size: Size, count: Size, align_corners: bool, factor: float | None, like: Tensor
) -> Filter:
    """The kernel, stretched to cover all that an output pixel stands for, and normalised."""
    if align_corners:
        gaps = torch.sym_max(count - 1, 1)
        step = scalar(size - 1, like) / gaps * scalar(count - 1, like).sign()
        most = (size - 1) // gaps + 1
    elif factor is not None and factor > 0:
        step, most = scalar(1 / factor, like), math.ceil(1 / factor)
    else:
        step, most = scalar(size, like) / count, size // count + 1
    stretch = step.clamp(min=1)
    centre = (arange(count, like) + scalar(0.5, like)) * step
    starts = (centre - radius * stretch + 0.5).long().clamp(min=0)
    index = windows.spans(
        starts, (centre + radius * stretch + 0.5).long(), 2 * radius * most + 1, size
    )
    distance = ((index - centre[:, None] + 0.5) / stretch).abs()
    weight = torch.where(index < size, _KERNEL_OF_RADIUS[radius](distance), 0)
    total = weight.sum(1, keepdim=True)
    return Filter(index, torch.where(total == 0, weight, weight / total))


def _in_fixed_point(pixels: Tensor, taps: Filter) -> Tensor:
    """Filter bytes along the last axis, with weights that are rounded to fit 16 bits."""
    powers = (2 ** (arange(23, pixels).to(taps.weight.dtype))).round()
    unit = torch.where(taps.weight.max() * powers + 0.5 < 2**15, powers, 1).max()
    whole = (taps.weight.abs() * unit + 0.5).floor() * taps.weight.sign()
    total = windows.apply(pixels.int(), [Filter(taps.index, whole.int())]) + (unit / 2).long()
    return floor_div(total.clamp(min=0), unit.long()).clamp(max=255)


@decomposition(
    "aten._upsample_bilinear2d_aa.default", dtypes=_PIXELS, cuda_dtypes=HALVES, fixed={"radius": 1}
)
@decomposition(
    "aten._upsample_bicubic2d_aa.default", dtypes=_PIXELS, cuda_dtypes=HALVES, fixed={"radius": 2}
)
@decomposition("aten._upsample_lanczos2d_aa.default", dtypes=_PIXELS, fixed={"radius": 3})
def antialiased(
    self: Tensor,
    output_size: Sequence[Size],
    align_corners: bool,
    scales_h: float | None = None,
    scales_w: float | None = None,
    *,
    radius: int,
) -> Tensor:
    """Filter each axis in turn. The kernel passes over an axis that keeps its size.

    Bytes are rounded after each axis, and their weights are worked out in float64.
    """
    like = self if self.is_floating_point() else self.new_empty(0, dtype=torch.float64)
    filters = []
    for size, count, factor in zip(self.shape[2:], output_size, (scales_h, scales_w), strict=True):
        if guard_or_false(size == count):
            filters.append(Filter(arange(size, self)[:, None], like.new_ones((1, 1))))
        else:
            filters.append(_antialiasing(radius, size, count, align_corners, factor, like))
    if self.is_floating_point():
        return windows.apply(self, filters)
    return _in_fixed_point(_in_fixed_point(self, filters[1]).mT, filters[0]).mT


@decomposition(
    "aten._upsample_bilinear2d_aa_backward",
    dtypes=FULL_FLOATS,
    cuda_dtypes=HALVES,
    fixed={"radius": 1},
)
@decomposition(
    "aten._upsample_bicubic2d_aa_backward",
    dtypes=FULL_FLOATS,
    cuda_dtypes=HALVES,
    fixed={"radius": 2},
)
@decomposition("aten._upsample_lanczos2d_aa_backward", dtypes=FULL_FLOATS, fixed={"radius": 3})
def antialiased_backward(
    grad_output: Tensor,
    output_size: Sequence[Size],
    input_size: Sequence[Size],
    align_corners: bool,
    scales_h: float | None = None,
    scales_w: float | None = None,
    *,
    radius: int,
) -> Tensor:
    """The transpose of the filters."""
    axes = zip(input_size[2:], output_size, (scales_h, scales_w), strict=True)
    filters = [
        _antialiasing(radius, n, m, align_corners, factor, grad_output) for n, m, factor in axes
    ]
    return windows.apply_transposed(grad_output, filters, input_size[2:])


def _interpolating(
    size: Size, count: Size, align_corners: bool, factor: float | None, like: Tensor, is_cubic: bool
) -> Filter:
    """The taps of plain resizing. Those beyond an edge are merged into one, before any rounding."""
    if guard_or_false(size == count):
        return Filter(arange(size, like)[:, None], like.new_ones((1, 1)))
    index, weight = interpolation_taps(size, count, align_corners, factor, like, is_cubic)
    merged = index[:, :1] + arange(index.shape[1], like)
    weight = torch.where(index[:, None] == merged[..., None], weight[:, None], 0).sum(2)
    return Filter(merged.clamp(max=size), weight)


@decomposition("aten.upsample_bilinear2d.default", upcast=False, replaces=OFF_BY_A_LEVEL)
@decomposition(
    "aten.upsample_bicubic2d.default",
    upcast=False,
    replaces=OFF_BY_A_LEVEL,
    fixed={"is_cubic": True},
)
def interpolated(
    self: Tensor,
    output_size: Sequence[Size],
    align_corners: bool,
    scales_h: float | None = None,
    scales_w: float | None = None,
    *,
    is_cubic: bool = False,
) -> Tensor:
    """Taps along each axis. Bytes are filtered in fixed point, and rounded after each axis."""
    geometry = self.shape, output_size, align_corners, (scales_h, scales_w)
    if self.is_floating_point() and not is_cubic and not is_ambiguous(*geometry):
        return interpolate_linearly(upcast(self), output_size, align_corners, scales_h, scales_w)
    if self.dtype != torch.uint8:
        return call_torch_decomposition(self, output_size, align_corners, scales_h, scales_w)
    like = self.new_empty(0, dtype=torch.float64)
    rows, columns = (
        _interpolating(size, count, align_corners, factor, like, is_cubic)
        for size, count, factor in zip(
            self.shape[2:], output_size, (scales_h, scales_w), strict=True
        )
    )
    return _in_fixed_point(_in_fixed_point(self, columns).mT, rows).mT
