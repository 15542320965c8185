"""Deformable convolution: each tap of the kernel reads the image at a place of its own.

Each offset group of each image is a plane. Places have the shape (planes, 1, taps * outputs), and
what is read there has the plane's channels in the middle: the layout of `unfold`.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from decomps.blocks.indexing import arange, or_spare, reduce_into, take
from decomps.core.registry import decomposition
from metas.checks import Size


class Corner(NamedTuple):
    """One of the four pixels around each place."""

    pixel: Tensor
    weight: Tensor
    slopes: tuple[Tensor, Tensor]
    """The derivatives of the weight along y and x."""


def _as_planes(tensor: Tensor, offset_groups: Size) -> Tensor:
    batch, channels, height, width = tensor.shape
    return tensor.contiguous().view(
        batch * offset_groups, channels // offset_groups, height * width
    )


def _sample_positions(
    weight: Tensor, offset: Tensor, steps: Sequence[Size], groups: Size
) -> Iterator[Tensor]:
    """For y and for x. `steps` has the strides, the paddings and the dilations, each for both."""
    kernel, outputs = weight.shape[2:], offset.shape[2:]
    shifts = offset.contiguous().view(
        offset.shape[0] * groups, math.prod(kernel), 2, math.prod(outputs)
    )
    for axis in (0, 1):
        stride, padding, dilation = steps[axis::2]
        tap, output = (
            arange(sizes[axis], offset).unsqueeze(1 - axis).expand(sizes).flatten()
            for sizes in (kernel, outputs)
        )
        regular = output * stride - padding + tap[:, None] * dilation
        yield (shifts[:, :, axis] + regular.to(offset.dtype)).flatten(1)[:, None]


def _corners(places: Iterator[Tensor], height: Size, width: Size) -> Iterator[Corner]:
    axes, is_far = [], []
    for at, size in zip(places, (height, width), strict=True):
        low, sides = at.floor(), []
        for pixel, share, slope in (low, 1 - (at - low), -1), (low + 1, at - low, 1):
            is_inside = (pixel >= 0) & (pixel < size)
            sides.append((torch.where(is_inside, pixel, 0).long(), is_inside, share, slope))
        axes.append(sides)
        is_far.append((at <= -1) | (at >= size))
    reads_nothing = is_far[0] | is_far[1]
    for (y, has_y, share_y, slope_y), (x, has_x, share_x, slope_x) in itertools.product(*axes):
        pixel = or_spare(y * width + x, has_y & has_x, height * width)
        share = torch.where(reads_nothing, 0, share_y * share_x)
        yield Corner(pixel, share, (slope_y * share_x, slope_x * share_y))


def _sum(terms: Iterator[Tensor]) -> Tensor:
    return functools.reduce(torch.add, terms)


def _by_group(tensor: Tensor, batch: Size, groups: Size, rows: Size, columns: Size) -> Tensor:
    return tensor.contiguous().view(batch * groups, rows, columns)


def _filters(weight: Tensor, batch: Size, groups: Size) -> Tensor:
    """A matrix for each group of each image."""
    shape = (weight.shape[0] // groups, math.prod(weight.shape[1:]))
    return _by_group(weight.expand(batch, *weight.shape), batch, groups, *shape)


@decomposition("torchvision.deform_conv2d")
def deform_conv2d(
    input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *options: Any
) -> Tensor:
    """bias + the sum over taps of weight * mask * input(place of the tap + offset).

    The input is interpolated bilinearly, with zeros around it.
    """
    *steps, groups, offset_groups, use_mask = options
    batch, planes = input.shape[0], _as_planes(input, offset_groups)
    corners = _corners(_sample_positions(weight, offset, steps, offset_groups), *input.shape[2:])
    read = _sum(take(planes, 2, corner.pixel) * corner.weight for corner in corners)
    if use_mask:
        read = read * _as_planes(mask, offset_groups).flatten(1)[:, None]
    filters = _filters(weight, batch, groups)
    output = filters.bmm(
        _by_group(read, batch, groups, filters.shape[2], math.prod(offset.shape[2:]))
    )
    return output.view(batch, weight.shape[0], *offset.shape[2:]) + bias[:, None, None]


@decomposition("torchvision._deform_conv2d_backward")
def deform_conv2d_backward(
    grad: Tensor,
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    *options: Any,
) -> tuple[Tensor, ...]:
    """At a whole coordinate, the offset's gradient is the slope towards the next pixel."""
    *steps, groups, offset_groups, use_mask = options
    batch, planes = input.shape[0], _as_planes(input, offset_groups)
    taps, outputs = math.prod(weight.shape[2:]), math.prod(offset.shape[2:])
    corners = list(
        _corners(_sample_positions(weight, offset, steps, offset_groups), *input.shape[2:])
    )
    values = [take(planes, 2, corner.pixel) for corner in corners]
    read = _sum(value * corner.weight for value, corner in zip(values, corners, strict=True))

    filters = _filters(weight, batch, groups)
    grads = _by_group(grad, batch, groups, filters.shape[1], outputs)
    grad_read, grad_mask = filters.mT.bmm(grads).view(read.shape), torch.zeros_like(mask)
    if use_mask:
        grad_mask = (grad_read * read).sum(1).view(mask.shape)
        scale = _as_planes(mask, offset_groups).flatten(1)[:, None]
        grad_read, read = grad_read * scale, read * scale

    grad_input = _sum(
        reduce_into(planes.shape[2], 2, pixel, torch.where(share > 0, grad_read * share, 0))
        for pixel, share, _ in corners
    )
    grad_weight = grads.bmm(_by_group(read, batch, groups, filters.shape[2], outputs).mT)
    slopes = (
        _sum(value * corner.slopes[axis] for value, corner in zip(values, corners, strict=True))
        for axis in (0, 1)
    )
    moves = [(slope * grad_read).sum(1).view(planes.shape[0], taps, outputs) for slope in slopes]
    return (
        grad_input.view(input.shape),
        grad_weight.view(batch, *weight.shape).sum(0),
        torch.stack(moves, 2).view(offset.shape),
        grad_mask,
        grad.sum((0, 2, 3)),
    )
