"""The backwards of pooling and of antialiased resizing."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from metas import checks
from metas.registry import meta

aten = torch.ops.aten


@meta("aten.fractional_max_pool3d_backward")
def fractional_max_pool3d_backward(
    grad_output: Tensor,
    self: Tensor,
    kernel_size: Sequence[int],
    output_size: Sequence[int],
    indices: Tensor,
) -> Tensor:
    checks.shape("grad_output", grad_output, (*self.shape[:-3], *output_size))
    checks.shape("indices", indices, grad_output.shape)
    return self.new_empty(self.shape)


@meta("aten._upsample_bicubic2d_aa_backward", replaces="cannot take symbolic sizes")
def antialiased_backward(grad_output: Tensor, *options: Any) -> Tensor:
    return aten._upsample_bilinear2d_aa_backward(grad_output, *options)
