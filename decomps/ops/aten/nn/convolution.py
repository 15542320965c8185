"""Convolutions as matrix products, and their gradients as convolutions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from decomps.blocks.indexing import arange, floor_div, or_spare, trailing
from decomps.blocks.indexing import pad as padded
from decomps.blocks.storage import strided_indices
from decomps.core.entry import backend_supports, current_options
from decomps.core.registry import decomposition
from metas.checks import FLOATS, Size, guard_or_false, per_axis
from metas.ops.aten.convolution import unread_tail
from metas.outputs import strides_in_order

aten = torch.ops.aten
Sizes = Sequence[Size]


def _cropped(tensor: Tensor, shape: Sizes) -> Tensor:
    for dim, size in enumerate(shape[2:], 2):
        tensor = tensor.narrow(dim, 0, size)
    return tensor


def _padded_around(image: Tensor, padding: Sizes, first_dim: int) -> Tensor:
    for dim, pad in enumerate(padding, first_dim):
        image = image if guard_or_false(pad == 0) else padded(image, dim, pad, pad)
    return image


def _by_matmul(
    image: Tensor, weight: Tensor, stride: Sizes, padding: Sizes, dilation: Sizes, groups: Size
) -> Tensor:
    """Each group's weights times a matrix that has a window in each column."""
    image = _padded_around(image, padding, 2)
    (batch, _, *sizes), (outputs, _, *kernel) = image.shape, weight.shape
    spans = zip(sizes, kernel, stride, dilation, strict=True)
    counts = [(size - gap * (taps - 1) - 1) // step + 1 for size, taps, step, gap in spans]
    pitch = strides_in_order(sizes, range(len(sizes)))
    steps = [a * b for a, b in zip((*dilation, *stride), pitch * 2, strict=True)]
    read = image.flatten(2).index_select(
        2, strided_indices(0, [*kernel, *counts], steps, image).flatten()
    )
    depth = math.prod(weight.shape[1:])
    columns = read.reshape(batch * groups, depth, math.prod(counts))
    rows = weight.reshape(1, groups, outputs // groups, depth).expand(batch, -1, -1, -1)
    return rows.flatten(0, 1).bmm(columns).view(batch, outputs, *counts)


def _dilated(image: Tensor, dim: int, stride: Size, before: Size, after: Size) -> Tensor:
    """With stride - 1 zeros between neighbours, and padded or cropped at the ends."""
    size = image.shape[dim]
    offset = arange(before + (size - 1) * stride + 1 + after, image) - before
    source = floor_div(offset, stride)
    is_real = (source * stride == offset) & (source >= 0) & (source < size)
    return padded(image, dim, 0, 1).index_select(dim, or_spare(source, is_real, size))


@decomposition("aten.convolution.default", dtypes=FLOATS)
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: Size,
) -> Tensor:
    """A transposed convolution is a plain one of the dilated input, with the weights flipped."""
    axes = weight.ndim - 2
    stride, padding, dilation, extra = (
        per_axis(values, axes) for values in (stride, padding, dilation, output_padding)
    )
    if transposed:
        for axis, taps in enumerate(weight.shape[2:]):
            margin = dilation[axis] * (taps - 1) - padding[axis]
            input = _dilated(input, axis + 2, stride[axis], margin, margin + extra[axis])
        weight = weight.unflatten(0, (groups, weight.shape[0] // groups)).transpose(1, 2)
        weight = weight.flatten(0, 1).flip(list(range(2, axes + 2)))
        stride, padding = [1] * axes, [0] * axes
    plain = (input, weight, bias, stride, padding, dilation, False, [0] * axes, groups)
    if backend_supports(aten.convolution.default, *plain):
        return aten.convolution(*plain)
    result = _by_matmul(input, weight, stride, padding, dilation, groups)
    return result if bias is None else result + trailing(bias, axes + 1)


def _prefers_matmul(weight: Tensor, groups: Size) -> bool:
    """Few channels make short rows to copy, and a tall kernel makes many nodes."""
    target = current_options().target
    conditions = (groups == 1, weight.shape[1] >= 8, weight.shape[2] <= 7)
    return bool(target and target.prefers_matmul) and all(map(guard_or_false, conditions))


def _correlations(
    image: Tensor, taps: Tensor, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> Tensor:
    """The weights' gradient, as one matrix product for each row of the kernel."""
    image = _padded_around(image.movedim(1, -1), padding, 1)
    pitch = strides_in_order(image.shape[1:-1], range(len(kernel)))
    steps, gaps = ([a * b for a, b in zip(each, pitch, strict=True)] for each in (stride, dilation))
    first = strided_indices(0, [*taps.shape[2:], *kernel[1:]], [*steps, *gaps[1:]], image).flatten()
    pixels, left = image.flatten(1, -2), taps.transpose(0, 1).flatten(1)
    width = math.prod(kernel[1:]) * image.shape[-1]
    rows = [
        left @ pixels.index_select(1, first + row * gaps[0]).view(left.shape[1], width)
        for row in range(kernel[0])
    ]
    return torch.cat(rows, 1).view(left.shape[0], *kernel, image.shape[-1]).movedim(-1, 1)


@decomposition("aten.convolution_backward", dtypes=FLOATS)
def convolution_backward(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    bias_sizes: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: Size,
    output_mask: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    """The input's gradient is the transposed convolution.

    The weights' gradient is a convolution that swaps batch with channels, and stride with dilation.
    """
    axes = weight.ndim - 2
    geometry = [per_axis(values, axes) for values in (stride, padding, dilation)]
    is_empty = guard_or_false(input.numel() * grad_output.numel() == 0)

    def grad_input() -> Tensor:
        if is_empty:
            return torch.zeros_like(input)
        unread = [0] * axes if transposed else unread_tail(input, grad_output, weight, *geometry)
        options = (*geometry, not transposed, unread, groups)
        return _cropped(aten.convolution(grad_output, weight, None, *options), input.shape)

    def grad_weight() -> Tensor:
        if is_empty:
            return torch.zeros_like(weight)
        image, taps = (grad_output, input) if transposed else (input, grad_output)
        if _prefers_matmul(weight, groups):
            return _correlations(image, taps, weight.shape[2:], *geometry)
        batch = image.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        options = (*geometry[::-1], False, [0] * axes, groups)
        products = aten.convolution(batch, taps.transpose(0, 1), None, *options)
        return _cropped(products.transpose(0, 1), weight.shape)

    def grad_bias() -> Tensor:
        return grad_output.sum([0, *range(2, grad_output.ndim)])

    parts = zip((grad_input, grad_weight, grad_bias), output_mask, strict=True)
    return tuple(gradient() if is_wanted else None for gradient, is_wanted in parts)
