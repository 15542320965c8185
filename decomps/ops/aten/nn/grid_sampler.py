"""Grid sampling.

Along each axis, a point reads 1, 2 or 4 pixels, its taps. The taps of all axes combine into
tensors of shape (batch, taps, points), so one gather or one scatter serves every mode.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from decomps.blocks.indexing import or_spare, reduce_into, take
from decomps.core.registry import decomposition
from metas.checks import Size, guard_or_false
from metas.ops.aten.grid_sampler import BICUBIC, NEAREST, REFLECTION, ZEROS
from metas.outputs import on_cpu


class Taps(NamedTuple):
    pixel: Tensor
    weight: Tensor
    slope: Tensor
    """The derivative of `weight` with respect to the grid's coordinate, less `stretch`."""
    stretch: Tensor
    """The derivative of the position in pixels with respect to the grid's coordinate."""


def _apply_padding(
    x: Tensor, size: Size, padding_mode: int, align_corners: bool
) -> tuple[Tensor, Tensor]:
    """A position brought into the image, and its derivative. The border counts as outside."""
    slope = torch.ones_like(x)
    if padding_mode == ZEROS:
        return x, slope
    if padding_mode == REFLECTION:
        if align_corners and guard_or_false(size == 1):
            return torch.zeros_like(x), torch.zeros_like(x)
        edge, span = (0.0, size - 1) if align_corners else (-0.5, size)
        phase = (x - edge).abs().fmod(2 * span)
        slope = torch.where((x < edge) ^ (phase > span), -slope, slope)
        x = torch.minimum(phase, -phase + 2 * span) + edge
    return x.clamp(0, size - 1), torch.where((x <= 0) | (x >= size - 1), 0, slope)


def _cubic(t: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Keys' cubic convolution weights, with a = -0.75, and their derivatives."""
    a = -0.75
    far, near = (t + 1, 2 - t), (t, 1 - t)
    outer = [((a * d - 5 * a) * d + 8 * a) * d - 4 * a for d in far]
    inner = [((a + 2) * d - (a + 3)) * d * d + 1 for d in near]
    d_outer = [(3 * a * d - 10 * a) * d + 8 * a for d in far]
    d_inner = [(3 * (a + 2) * d - 2 * (a + 3)) * d for d in near]
    return [outer[0], *inner, outer[1]], [d_outer[0], d_inner[0], -d_inner[1], -d_outer[1]]


def _padded_position(
    x: Tensor, size: Size, padding: int, align_corners: bool, nan_at: Size | None
) -> tuple[Tensor, Tensor]:
    x, slope = _apply_padding(x, size, padding, align_corners)
    if padding != ZEROS and nan_at is not None:
        x = torch.where(x.isnan(), torch.full_like(x, nan_at), x)
    return x, slope


def position(
    coordinate: Tensor,
    size: Size,
    mode: int,
    padding: int,
    align_corners: bool,
    nan_at: Size | None,
) -> tuple[Tensor, Tensor]:
    """A coordinate in pixels, and its derivative. Bicubic sampling pads each tap instead."""
    span = size - 1 if align_corners else size
    x = (coordinate + 1) * span * 0.5 - (0.0 if align_corners else 0.5)
    x, slope = _padded_position(
        x, size, ZEROS if mode == BICUBIC else padding, align_corners, nan_at
    )
    return x, slope * span * 0.5


def _axis_taps(
    coordinate: Tensor,
    size: Size,
    mode: int,
    padding: int,
    align_corners: bool,
    nan_at: Size | None,
) -> Taps:
    x, stretch = position(coordinate, size, mode, padding, align_corners, nan_at)
    ones = torch.ones_like(x)
    if mode == NEAREST:
        return Taps(x.round(), ones, ones, stretch)
    left = x.floor()
    t = x - left
    if mode == BICUBIC:
        pixel = torch.cat([left + step for step in (-1, 0, 1, 2)], 1)
        pixel = _padded_position(pixel, size, padding, align_corners, nan_at)[0]
        weights, slopes = _cubic(t)
    else:
        pixel, weights, slopes = torch.cat([left, left + 1], 1), [1 - t, t], [-ones, ones]
    return Taps(pixel, torch.cat(weights, 1), torch.cat(slopes, 1), stretch)


def _outer(combine: Callable[[Tensor, Tensor], Tensor], parts: Sequence[Tensor]) -> Tensor:
    """Combine every tap of each axis with every tap of the others."""
    return functools.reduce(lambda a, b: combine(a[:, :, None], b[:, None]).flatten(1, 2), parts)


def is_vectorised(input: Tensor) -> bool:
    """The 2-D CPU kernel multiplies missing pixels by their weights; the others skip them."""
    return input.ndim == 4 and on_cpu(input)


def nan_border(input: Tensor, size: Size) -> Size:
    """The kernels clip a NaN coordinate to a border, though not all to the same one."""
    return size - 1 if input.ndim == 5 and on_cpu(input) else 0


def _taps(
    input: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool, place_nan: bool
) -> tuple[list[Taps], Tensor, Tensor]:
    """The taps of each axis of `input`, the flat index of their products, and which exist."""
    sizes = input.shape[2:]
    points = grid.flatten(1, -2)[:, None]
    axes, offsets, inside = [], [], []
    for axis, size in enumerate(sizes):
        nan_at = nan_border(input, size) if place_nan else None
        taps = _axis_taps(points[..., -1 - axis], size, mode, padding, align_corners, nan_at)
        axes.append(taps)
        inside.append((taps.pixel >= 0) & (taps.pixel < size))
        offsets.append(torch.where(inside[-1], taps.pixel, 0).long() * math.prod(sizes[axis + 1 :]))
    exists = _outer(torch.logical_and, inside)
    index = or_spare(_outer(torch.add, offsets), exists, math.prod(sizes))
    return axes, index.flatten(1)[:, None], exists


def _read(input: Tensor, index: Tensor, exists: Tensor) -> Tensor:
    return take(input.flatten(2), 2, index).view(*input.shape[:2], *exists.shape[1:])


@decomposition("aten.grid_sampler_2d", "aten.grid_sampler_3d")
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """The weighted sum of the pixels around each point. Nearest rounds half to even."""
    axes, index, exists = _taps(input, grid, interpolation_mode, padding_mode, align_corners, True)
    weight = _outer(torch.mul, [taps.weight for taps in axes])
    if not is_vectorised(input):
        weight = torch.where(exists, weight, 0)
    output = (_read(input, index, exists) * weight[:, None]).sum(2)
    return output.view(*input.shape[:2], *grid.shape[1:-1])


@decomposition("aten.grid_sampler_2d_backward", "aten.grid_sampler_3d_backward")
def grid_sampler_backward(
    grad_output: Tensor,
    input: Tensor,
    grid: Tensor,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
    output_mask: Sequence[bool],
) -> tuple[Tensor | None, Tensor]:
    """Pixels get the gradient by their weights; the grid gets it by the weights' derivatives."""
    modes = (interpolation_mode, padding_mode, align_corners)
    axes, index, exists = _taps(input, grid, *modes, place_nan=is_vectorised(input))
    weights = [taps.weight for taps in axes]
    grad = grad_output.flatten(2)[:, :, None]
    grad_input = None
    if output_mask[0]:
        shares = (grad * _outer(torch.mul, weights)[:, None]).flatten(2)
        grad_input = reduce_into(math.prod(input.shape[2:]), 2, index, shares).reshape(input.shape)
    if interpolation_mode == NEAREST:
        return grad_input, torch.zeros_like(grid)

    grad_weights = (_read(input, index, exists) * grad).sum(1)
    components = []
    for axis, taps in enumerate(axes):
        terms = grad_weights * _outer(
            torch.mul, [*weights[:axis], taps.slope, *weights[axis + 1 :]]
        )
        if not is_vectorised(input):
            terms = torch.where(exists, terms, 0)
        components.append(terms.sum(1) * taps.stretch[:, 0])
    return grad_input, torch.stack(components[::-1], -1).view(grid.shape)
