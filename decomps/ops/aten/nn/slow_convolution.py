"""The kernels behind `convolution`, for models that call them directly."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.core.registry import decomposition
from metas.ops.aten.slow_convolution import Sizes, as_convolution, time_windows
from metas.outputs import apply_output_mask

aten = torch.ops.aten


@decomposition("aten._slow_conv2d_forward", "aten.slow_conv3d_forward", "aten.mkldnn_convolution")
@decomposition("aten.slow_conv_dilated2d", "aten.slow_conv_dilated3d")
@decomposition("aten.slow_conv_transpose2d", "aten.slow_conv_transpose3d")
def slow_convolution(*args: Any, **kwargs: Any) -> Tensor:
    """`convolution`, with a batch of one for an image that has none."""
    return as_convolution(*args, **kwargs)


@decomposition("aten._convolution.default", upcast=False)
def convolution_with_hints(*args: Any) -> Tensor:
    """`convolution`. The last four arguments only choose among cuDNN's kernels."""
    return aten.convolution(*args[:-4])


@decomposition("aten._slow_conv2d_backward.output_mask")
def slow_convolution_backward(
    grad_output: Tensor,
    self: Tensor,
    weight: Tensor,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    output_mask: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    """`convolution_backward`."""
    options = (stride, padding, [1, 1], False, [0, 0], 1, output_mask)
    grads = aten.convolution_backward(grad_output, self, weight, weight.shape[:1], *options)
    return apply_output_mask(grads, output_mask)


@decomposition("aten.conv_tbc")
def conv_tbc(self: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """bias + the sum over k of x[t + k - pad] @ weight[k]; x is (time, batch, channels)."""
    return time_windows(self, weight.shape[0], pad) @ weight.flatten(0, 1) + bias.to(self.dtype)
