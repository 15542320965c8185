"""Random ops."""

from typing import Any

import torch
from torch import Tensor

from metas import checks
from metas.checks import require
from metas.outputs import Meta
from metas.registry import meta

aten = torch.ops.aten


@meta("aten.randn_like", replaces="another exception than the kernel's for integers")
def randn_like(self: Tensor, *, generator: object = None, **options: Any) -> Tensor:
    result = aten.empty_like(self, **options)
    checks.kernel_dtype("the result", result, checks.INEXACT)
    return result


@meta(
    "aten.normal.Tensor_Tensor",
    wraps=True,
    replaces="promotes the dtype, where the kernel keeps the mean's",
)
def normal(torchs: Meta, mean: Tensor, std: Tensor, **options: Any) -> Tensor:
    return mean.new_empty(torchs(mean, std, **options).shape)


@meta("aten.normal.Tensor_float", wraps=True, replaces="fails on a complex mean")
def normal_about(torchs: Meta, mean: Tensor, std: float = 1.0, **options: Any) -> Tensor:
    require(std >= 0, "std must not be negative, got {}", std)
    checks.kernel_dtype("mean", mean, checks.INEXACT)
    return mean.new_empty(mean.shape)
