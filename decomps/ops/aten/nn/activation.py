"""Activation functions, and their gradients."""

import math
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.delegating import TAKES_INTEGERS, UNCHECKED, call_torch_decomposition
from decomps.blocks.precision import upcast
from decomps.core.registry import decomposition
from metas import checks
from metas.checks import FLOATS, INEXACT, REALS, require
from metas.compat import versions


@decomposition("aten.gelu", dtypes=FLOATS)
def gelu(self: Tensor, *, approximate: str = "none") -> Tensor:
    """x (1 + erf(x / sqrt 2)) / 2, or its approximation by tanh."""
    if approximate == "tanh":
        inner = math.sqrt(2 / math.pi) * (self + 0.044715 * self * self * self)
        return 0.5 * self * (1 + inner.tanh())
    return 0.5 * self * (1 + (self * math.sqrt(0.5)).erf())


@decomposition("aten.hardshrink_backward", "aten.softshrink_backward", dtypes=FLOATS)
def shrink_backward(grad: Tensor, self: Tensor, lambd: float) -> Tensor:
    """The gradient passes where |x| > lambda."""
    if versions.NAN_GETS_NO_CLIPPED_GRADIENT:
        return torch.where(self.abs() > lambd, grad, 0)
    return torch.where(self.abs() <= lambd, 0, grad)


@decomposition("aten.hardtanh_backward", dtypes=FLOATS, upcast=False, replaces=TAKES_INTEGERS)
def hardtanh_backward(grad_output: Tensor, self: Tensor, min_val: float, max_val: float) -> Tensor:
    """The gradient passes between the limits."""
    if versions.NAN_GETS_NO_CLIPPED_GRADIENT:
        return torch.where((self > min_val) & (self < max_val), grad_output, 0)
    return call_torch_decomposition(grad_output, self, min_val, max_val)


@decomposition(
    "aten.threshold", upcast=False, dtypes=REALS, replaces="compares integers with a float"
)
def threshold(self: Tensor, threshold: float, value: float) -> Tensor:
    """`value` where x <= threshold. For integers, the kernel truncates both numbers first."""
    if not self.is_floating_point():
        threshold, value = int(threshold), int(value)
    return torch.where(upcast(self) <= threshold, self.new_full((), value), self)


@decomposition("aten.threshold_backward", dtypes=REALS, replaces="keeps the dtype of the gradient")
def threshold_backward(grad_output: Tensor, self: Tensor, threshold: float) -> Tensor:
    """The gradient passes where x > threshold."""
    is_integral = torch.result_type(grad_output, self) not in INEXACT
    return torch.where(self <= (int(threshold) if is_integral else threshold), 0, grad_output)


@decomposition("aten.celu", dtypes=FLOATS, replaces="accepts alpha = 0")
def celu(self: Tensor, alpha: float = 1.0) -> Tensor:
    """x if positive, else alpha expm1(x / alpha)."""
    require(alpha != 0, "alpha must not be 0")
    return torch.where(self > 0, self, alpha * (self / alpha).expm1())


@decomposition("aten.elu_backward", dtypes=FLOATS, replaces="accepts integers")
def elu_backward(
    grad_output: Tensor, alpha: float, scale: float, input_scale: float, is_result: bool, x: Tensor
) -> Tensor:
    """scale for x > 0, else the slope of alpha scale expm1(input_scale x)."""
    slope = input_scale * (
        x + alpha * scale if is_result else alpha * scale * (x * input_scale).exp()
    )
    is_positive = x > 0 if versions.ELU_BACKWARD_KEEPS_NAN else ~(x <= 0)
    return grad_output * torch.where(is_positive, scale, slope)


@decomposition("aten.glu.default", dtypes=FLOATS, upcast=False, replaces=TAKES_INTEGERS)
@decomposition("aten.hardshrink.default", dtypes=FLOATS, upcast=False, replaces=TAKES_INTEGERS)
@decomposition("aten.hardsigmoid.default", dtypes=FLOATS, upcast=False, replaces=TAKES_INTEGERS)
@decomposition("aten.hardsigmoid_backward", dtypes=FLOATS, upcast=False, replaces=TAKES_INTEGERS)
@decomposition("aten.hardswish.default", dtypes=FLOATS, upcast=False, replaces=TAKES_INTEGERS)
@decomposition("aten.hardswish_backward", dtypes=FLOATS, upcast=False, replaces=TAKES_INTEGERS)
@decomposition("aten.log_sigmoid_forward", dtypes=FLOATS, upcast=False, replaces=TAKES_INTEGERS)
@decomposition("aten.mish.default", dtypes=FLOATS, upcast=False, replaces=TAKES_INTEGERS)
@decomposition("aten.softplus", dtypes=FLOATS, upcast=False, replaces=TAKES_INTEGERS)
@decomposition("aten.softplus_backward", dtypes=FLOATS, upcast=False, replaces=TAKES_INTEGERS)
@decomposition("aten.sigmoid_backward", dtypes=INEXACT, upcast=False, replaces=TAKES_INTEGERS)
@decomposition("aten.silu.default", dtypes=INEXACT, upcast=False, replaces=TAKES_INTEGERS)
@decomposition("aten.tanh_backward", dtypes=INEXACT, upcast=False, replaces=TAKES_INTEGERS)
def floats_only(*args: Any, **kwargs: Any) -> Any:
    """Torch's entry, for the dtypes that the kernel takes."""
    return call_torch_decomposition(*args, **kwargs)


@decomposition("aten.gelu_backward", dtypes=FLOATS, upcast=False, replaces=UNCHECKED)
@decomposition("aten.glu_backward", dtypes=FLOATS, upcast=False, replaces=UNCHECKED)
@decomposition("aten.log_sigmoid_backward", dtypes=FLOATS, upcast=False, replaces=UNCHECKED)
def same_dtype_backward(grad_output: Tensor, self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Torch's entry, for a gradient in the dtype of self."""
    checks.same_dtype(self=self, grad_output=grad_output)
    return call_torch_decomposition(grad_output, self, *args, **kwargs)


@decomposition("aten._prelu_kernel", dtypes=FLOATS, upcast=False, replaces=UNCHECKED)
def prelu(self: Tensor, weight: Tensor) -> Tensor:
    """x if positive, else weight x."""
    checks.same_dtype(self=self, weight=weight)
    return call_torch_decomposition(self, weight)


@decomposition("aten._prelu_kernel_backward", dtypes=FLOATS, upcast=False, replaces=UNCHECKED)
def prelu_backward(grad_output: Tensor, self: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient passes, times weight where x <= 0. There the weight gets it times x."""
    checks.same_dtype(self=self, weight=weight, grad_output=grad_output)
    return call_torch_decomposition(grad_output, self, weight)
