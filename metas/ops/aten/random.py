"""Random ops."""

from typing import Any

import torch
from torch import Tensor

from metas import checks
from metas.checks import require
from metas.outputs import Meta, on_cpu
from metas.registry import meta

aten = torch.ops.aten


@meta("aten.randn_like", replaces="another exception than the kernel's for integers")
def randn_like(self: Tensor, *, generator: object = None, **options: Any) -> Tensor:
    result = aten.empty_like(self, **options)
    checks.kernel_dtype("the result", result, (*checks.INEXACT, torch.complex32))
    return result


@meta(
    "aten.normal.Tensor_Tensor",
    wraps=True,
    replaces="promotes the dtype, where the kernel keeps the mean's",
)
def normal(torch_meta: Meta, mean: Tensor, std: Tensor, **options: Any) -> Tensor:
    return mean.new_empty(torch_meta(mean, std, **options).shape)


@meta("aten.normal.Tensor_float", wraps=True, replaces="fails on a complex mean")
def normal_with_tensor_mean(
    torch_meta: Meta, mean: Tensor, std: float = 1.0, **options: Any
) -> Tensor:
    require(std >= 0, "std must not be negative, got {}", std)
    checks.kernel_dtype("mean", mean, checks.INEXACT)
    return mean.new_empty(mean.shape)


@meta("aten.poisson", replaces="keeps the strides of the rates, and accepts integers")
def poisson(self: Tensor, generator: object = None) -> Tensor:
    checks.kernel_dtype("self", self)
    return self.new_empty(self.shape)


def _sample_like(**tensors: Tensor) -> Tensor:
    name, first = next(iter(tensors.items()))
    checks.same_dtype(**tensors)
    checks.kernel_dtype(name, first, checks.FULL_FLOATS if on_cpu(first) else checks.FLOATS)
    return first.new_empty(checks.broadcast(**{n: t.shape for n, t in tensors.items()}))


@meta("aten._standard_gamma", replaces="keeps the strides of self, and accepts integers")
@meta("aten._sample_dirichlet")
def gamma(self: Tensor, generator: object = None) -> Tensor:
    return _sample_like(self=self)


@meta("aten.binomial")
def binomial(count: Tensor, prob: Tensor, generator: object = None) -> Tensor:
    checks.dtype("count", count, checks.FLOATS, error=ValueError)
    checks.dtype("prob", prob, checks.FLOATS, error=ValueError)
    return _sample_like(count=count, prob=prob)


@meta("aten._standard_gamma_grad")
def gamma_gradient(self: Tensor, output: Tensor) -> Tensor:
    return _sample_like(self=self, output=output)


@meta("aten._dirichlet_grad")
def dirichlet_gradient(x: Tensor, alpha: Tensor, total: Tensor) -> Tensor:
    checks.kernel_dtype("x", x, checks.FULL_FLOATS)
    return _sample_like(x=x, alpha=alpha, total=total)
