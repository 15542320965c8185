"""Linear grid sampling: one loop locates the points, and others visit their pixels."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from decomps.blocks.indexing import or_spare, pad
from decomps.core.diagnostics import Declined
from decomps.inductor.codegen.lowerings import grid_sample as lowered
from decomps.inductor.codegen.lowerings.common import realized
from decomps.inductor.policy import hint
from decomps.ops.aten.nn.grid_sampler import is_vectorised, nan_border, position
from metas.checks import Size, guard_or_false
from metas.ops.aten.grid_sampler import BILINEAR

_LANES = (1, 2, 4, 8)
_PIXELS_FOR_A_POINT, _SMALL_IMAGE = 16, 1 << 12


class _Points(NamedTuple):
    corner: Tensor
    fractions: list[Tensor]
    scales: list[Tensor]
    """The derivative of each axis's position in pixels."""
    touches: Tensor
    """Whether any of the point's pixels exists."""


def _grouped(image: Tensor) -> tuple[Tensor, Size]:
    """As (batch, groups, *sizes, channels of a group), and the lanes that those are stored in.

    A few channels get a constant number of vector lanes. A symbolic number of channels may exceed
    those lanes at run time, and then fills several groups.
    """
    channels = image.shape[1]
    lanes = next((lanes for lanes in _LANES if hint(channels) <= lanes), channels)
    if isinstance(channels, int) or lanes is channels:
        return image[:, None].movedim(2, -1), lanes
    groups = (channels + lanes - 1) // lanes
    whole = pad(image, 1, 0, groups * lanes - channels)
    return whole.unflatten(1, (groups, lanes)).movedim(2, -1), lanes


def _ungrouped(image: Tensor, channels: Size) -> Tensor:
    return image.movedim(-1, 2).flatten(1, 2)[:, :channels]


def _with_border(sizes: Sequence[Size]) -> list[Size]:
    """The sizes with a border of one pixel. The first axis gets another, for far points."""
    return [sizes[0] + 3, *(size + 2 for size in sizes[1:])]


def _zero_padded(image: Tensor, after: Tensor | None = None) -> Tensor:
    grouped, lanes = _grouped(image)
    return lowered.zero_pad(
        grouped, [*grouped.shape[:2], *_with_border(image.shape[2:]), lanes], 1, after
    )


def _in_lanes(image: Tensor) -> Tensor:
    grouped, lanes = _grouped(image)
    if guard_or_false(grouped.shape[-1] == lanes):
        return realized(grouped)
    return lowered.zero_pad(grouped, [*grouped.shape[:-1], lanes], 0)


def _points(
    input: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool, place_nan: bool
) -> _Points:
    if mode != BILINEAR:
        raise Declined("only linear sampling has a form for Inductor")
    pixels, points = (hint(math.prod(sizes)) for sizes in (input.shape[2:], grid.shape[1:-1]))
    if pixels > max(_PIXELS_FOR_A_POINT * points, _SMALL_IMAGE):
        raise Declined("copying the image would cost more than sampling it")
    grid, sizes = realized(grid), input.shape[2:]
    bordered, places, fractions, scales = _with_border(sizes), [], [], []
    far_outside = (sizes[0] + 1) * math.prod(bordered[1:])
    for axis, size in enumerate(sizes):
        nan_at = nan_border(input, size) if place_nan else None
        x, scale = position(grid[..., -1 - axis], size, mode, padding, align_corners, nan_at)
        is_near, left = (x >= -1) & (x < size), x.floor()
        place = torch.where(is_near, left + 1, 0).long() * math.prod(bordered[axis + 1 :])
        places.append(or_spare(place, is_near, far_outside))
        fraction = x - left if is_vectorised(input) else torch.where(is_near, x - left, 0)
        fractions.append(realized(fraction))
        scales.append(scale)
    corner = realized(functools.reduce(torch.add, places).clamp(max=far_outside))
    return _Points(corner, fractions, scales, corner < far_outside)


def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """The weighted sum of the pixels around each point, for all channels at once."""
    points = _points(input, grid, interpolation_mode, padding_mode, align_corners, True)
    sampled = lowered.interpolate(_zero_padded(input), points.corner, points.fractions)
    return _ungrouped(sampled, input.shape[1])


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
    modes, skips = (interpolation_mode, padding_mode, align_corners), not is_vectorised(input)
    corner, fractions, scales, touches = _points(input, grid, *modes, place_nan=not skips)
    grad = _in_lanes(grad_output)
    pixels = _zero_padded(input, after=grad)
    slopes = [
        lowered.position_gradient(pixels, grad, corner, fractions, a).sum(1)
        for a in range(len(fractions))
    ]
    components = [
        (torch.where(touches, slope, 0) if skips else slope) * scale
        for slope, scale in zip(slopes, scales, strict=True)
    ]
    grad_grid = torch.stack(components[::-1], -1)
    if not output_mask[0]:
        return None, grad_grid
    grad_input = lowered.image_gradient(grad, pixels.shape, corner, fractions)
    for axis, size in enumerate(input.shape[2:]):
        grad_input = grad_input.narrow(2 + axis, 1, size)
    return _ungrouped(grad_input, input.shape[1]), grad_grid
