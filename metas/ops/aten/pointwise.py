"""Pointwise ops, and others whose result has the shape of an argument."""

from typing import Any

import torch
from torch import Tensor

from metas.outputs import on_cpu
from metas.registry import meta

Pair = tuple[Tensor, Tensor]


@meta("aten._logcumsumexp", "aten.glu_backward_jvp")
def dense_like_the_first(first: Tensor, *_: Any) -> Tensor:
    return first.new_empty(first.shape)


@meta("aten.binary_cross_entropy_backward", replaces="wrong strides")
def binary_cross_entropy_backward(grad_output: Tensor, self: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(self)


@meta("aten.hardshrink_backward", "aten.softshrink_backward", replaces="cannot take symbolic sizes")
def shrink_backward(grad: Tensor, self: Tensor, lambd: float) -> Tensor:
    return grad * self


@meta("aten.log_sigmoid_forward", replaces="wrong strides")
def log_sigmoid(self: Tensor) -> Pair:
    if on_cpu(self):
        return self.new_empty(self.shape), self.new_empty(self.shape)
    return torch.empty_like(self), self.new_empty(0)


@meta("aten.threshold_backward", replaces="promotes dtypes otherwise than the kernel")
def threshold_backward(grad_output: Tensor, self: Tensor, threshold: float) -> Tensor:
    return self * grad_output


@meta("aten._add_relu.Scalar")
def add_relu(self: Tensor, other: float, alpha: float = 1) -> Tensor:
    return torch.empty_like(self)


@meta("aten.binary_cross_entropy", replaces="promotes the dtype to that of the weight")
def binary_cross_entropy(
    self: Tensor, target: Tensor, weight: Any = None, reduction: int = 1
) -> Tensor:
    return self.new_empty(()) if reduction else torch.empty_like(self)


@meta("aten.rrelu_with_noise_backward", replaces="promotes the dtype to that of self")
def rrelu_backward(grad_output: Tensor, self: Tensor, noise: Tensor, *options: Any) -> Tensor:
    return grad_output * (noise if options[2] else self)


@meta("aten.angle", replaces="wrong strides for complex numbers")
def angle(self: Tensor) -> Tensor:
    if self.is_complex():
        return self.new_empty(self.shape, dtype=self.dtype.to_real())
    return torch.empty_like(self, dtype=torch.result_type(self, 1.0))
