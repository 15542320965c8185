"""The gradients of a convolution, as convolutions."""

from collections.abc import Sequence

import torch
from torch import Tensor

from decomps.core.registry import decomposition
from metas.aten.convolution import unread_places
from metas.checks import FLOATS, Size, guard_or_false, per_axis

aten = torch.ops.aten
Sizes = Sequence[Size]


def _cropped(tensor: Tensor, shape: Sizes) -> Tensor:
    for dim, size in enumerate(shape[2:], 2):
        tensor = tensor.narrow(dim, 0, size)
    return tensor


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
    """The transposed convolution, and one in which batch and channels, stride and dilation swap."""
    axes = weight.ndim - 2
    geometry = [per_axis(values, axes) for values in (stride, padding, dilation)]
    is_empty = guard_or_false(input.numel() * grad_output.numel() == 0)

    def of_input() -> Tensor:
        if is_empty:
            return torch.zeros_like(input)
        unread = [0] * axes if transposed else unread_places(input, grad_output, weight, *geometry)
        options = (*geometry, not transposed, unread, groups)
        return _cropped(aten.convolution(grad_output, weight, None, *options), input.shape)

    def of_weight() -> Tensor:
        if is_empty:
            return torch.zeros_like(weight)
        image, taps = (grad_output, input) if transposed else (input, grad_output)
        batch = image.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        options = (*geometry[::-1], False, [0] * axes, groups)
        products = aten.convolution(batch, taps.transpose(0, 1), None, *options)
        return _cropped(products.transpose(0, 1), weight.shape)

    def of_bias() -> Tensor:
        return grad_output.sum([0, *range(2, grad_output.ndim)])

    parts = zip((of_input, of_weight, of_bias), output_mask, strict=True)
    return tuple(gradient() if is_wanted else None for gradient, is_wanted in parts)
