"""Convolutions. The slow ones shape their results as `convolution` does."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from metas.checks import Size, require
from metas.outputs import Meta
from metas.registry import meta

aten = torch.ops.aten


def _convolved(
    self: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size] = (1,),
    output_padding: Sequence[Size] | None = None,
    groups: int = 1,
) -> Tensor:
    is_batched = self.ndim == weight.ndim
    options = (stride, padding, dilation, output_padding is not None, output_padding or [0], groups)
    output = aten.convolution(self if is_batched else self[None], weight, bias, *options)
    return output if is_batched else output.new_empty(output.shape[1:])


@meta("aten._slow_conv2d_forward", "aten.slow_conv3d_forward")
@meta("aten.slow_conv_dilated2d", "aten.slow_conv_dilated3d")
def slow_convolution(
    self: Tensor,
    weight: Tensor,
    kernel_size: Sequence[Size],
    bias: Tensor | None = None,
    stride: Sequence[Size] = (1,),
    padding: Sequence[Size] = (0,),
    dilation: Sequence[Size] = (1,),
) -> Tensor:
    groups = self.shape[1 - weight.ndim] // weight.shape[1]
    return _convolved(self, weight, bias, stride, padding, dilation, groups=groups)


@meta("aten.slow_conv_transpose3d")
def slow_transposed_convolution(
    self: Tensor,
    weight: Tensor,
    kernel_size: Sequence[Size],
    bias: Tensor | None = None,
    stride: Sequence[Size] = (1,),
    padding: Sequence[Size] = (0,),
    output_padding: Sequence[Size] = (0,),
    dilation: Sequence[Size] = (1,),
) -> Tensor:
    return _convolved(self, weight, bias, stride, padding, dilation, output_padding)


@meta("aten._slow_conv2d_backward.output_mask")
def slow_convolution_backward(
    grad_output: Tensor, self: Tensor, weight: Tensor, *options: Any
) -> tuple[Tensor | None, ...]:
    grads = (torch.empty_like(self), torch.empty_like(weight), weight.new_empty(weight.shape[0]))
    return tuple(grad if wanted else None for grad, wanted in zip(grads, options[-1], strict=True))


@meta("aten.convolution", wraps=True, replaces="accepts too large an output_padding")
def convolution(
    torchs: Meta, input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any
) -> Tensor:
    stride, _, dilation, transposed, output_padding, _ = options
    axes = weight.ndim - 2
    per_axis = (list(v) * axes if len(v) == 1 else v for v in (stride, dilation, output_padding))
    for step, spacing, extra in zip(*per_axis, strict=False):
        text = "output_padding must be less than the stride or the dilation"
        require(not transposed or extra < step or extra < spacing, text)
    return torchs(input, weight, bias, *options)
