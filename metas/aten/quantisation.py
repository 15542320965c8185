"""Fake quantisation."""

from typing import Any

import torch
from torch import Tensor

from metas import checks
from metas.checks import require
from metas.registry import meta

Pair = tuple[Tensor, Tensor]


@meta("aten._fake_quantize_learnable_per_tensor_affine")
@meta("aten._fake_quantize_learnable_per_channel_affine")
def like_the_first(first: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(first)


@meta("aten.fake_quantize_per_tensor_affine_cachemask")
@meta("aten.fake_quantize_per_channel_affine_cachemask")
@meta("aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def fake_quantize(self: Tensor, *options: Any) -> Pair:
    checks.kernel_dtype("self", self)
    require(options[-2] <= options[-1], "quant_min must not exceed quant_max")
    return torch.empty_like(self), torch.empty_like(self, dtype=torch.bool)


@meta("aten._fake_quantize_learnable_per_tensor_affine_backward")
@meta("aten._fake_quantize_learnable_per_channel_affine_backward")
def learnable_fake_quantize_backward(
    grad: Tensor, self: Tensor, scale: Tensor, zero_point: Tensor, *_: Any
) -> tuple[Tensor, ...]:
    checks.shape("grad", grad, self.shape)
    return (
        torch.empty_like(self),
        scale.new_empty(scale.numel()),
        scale.new_empty(zero_point.numel()),
    )
