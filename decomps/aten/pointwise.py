"""Pointwise ops that are not core."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.indexing import floor_div
from decomps.blocks.loops import while_loop
from decomps.blocks.precision import as_float, promoted, widen
from decomps.blocks.signs import is_negative, with_sign_of
from decomps.registry import Declined, formula
from metas import _torch
from metas.checks import FLOATS, INEXACT, INTEGERS, ORDERED, REALS, require

aten = torch.ops.aten
Operand = Tensor | float


def _integers(self: Operand, other: Operand) -> tuple[Tensor, Tensor]:
    if (dtype := torch.result_type(self, other)) not in INTEGERS:
        raise Declined(f"there is no decomposition for {dtype}")
    return promoted(self, other)


def _power_of_two(count: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """2^count where 0 <= count < limit, and where that is."""
    return torch.pow(2, count.clamp(0, limit - 1)), (count >= 0) & (count < limit)


@formula("aten.bitwise_left_shift", "aten.__lshift__.Tensor", "aten.__lshift__.Scalar")
def left_shift(self: Operand, other: Operand) -> Tensor:
    """x 2^n, wrapping around; 0 for a count that is negative or too large."""
    x, count = _integers(self, other)
    factor, is_within = _power_of_two(count, torch.iinfo(x.dtype).bits)
    return torch.where(is_within, x * factor, 0)


@formula("aten.bitwise_right_shift", "aten.__rshift__.Tensor", "aten.__rshift__.Scalar")
def right_shift(self: Operand, other: Operand) -> Tensor:
    """floor(x / 2^n); only the sign for a count that is negative or too large."""
    x, count = _integers(self, other)
    factor, is_within = _power_of_two(count, torch.iinfo(x.dtype).bits - x.dtype.is_signed)
    return torch.where(is_within, floor_div(x, factor), -(x < 0).to(x.dtype))


def _number_first(op: Callable[..., Tensor], self: float, other: Tensor) -> Tensor:
    """The op commutes."""
    return op(other, self)


for _name in ("and", "or", "xor"):
    _op = getattr(aten, f"bitwise_{_name}").Scalar
    formula(f"aten.bitwise_{_name}.Scalar_Tensor")(functools.partial(_number_first, _op))


@formula("aten.gcd.default")
def gcd(self: Tensor, other: Tensor) -> Tensor:
    """Euclid's algorithm, until every pair is done."""

    def reduce(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        is_done = b == 0
        return torch.where(is_done, a, b), torch.where(
            is_done, b, a.fmod(torch.where(is_done, 1, b))
        )

    pairs = torch.broadcast_tensors(*_integers(self, other))
    return while_loop(lambda _, b: (b != 0).any(), reduce, [t.abs() for t in pairs], ())[0]


@formula("aten.lcm.default")
def lcm(self: Tensor, other: Tensor) -> Tensor:
    """|a / gcd b|."""
    a, b = _integers(self, other)
    divisor = gcd(a, b)
    return (torch.div(a, torch.where(divisor == 0, 1, divisor), rounding_mode="trunc") * b).abs()


@formula("aten.signbit", dtypes=ORDERED)
def signbit(self: Tensor) -> Tensor:
    """x < 0, or 1 / x < 0 for a zero."""
    return is_negative(self)


@formula("aten.copysign.Tensor", "aten.copysign.Scalar", dtypes=ORDERED)
def copysign(self: Tensor, other: Operand) -> Tensor:
    """|self| with the sign of other."""
    size, sign = map(as_float, promoted(self, other))
    return with_sign_of(sign, size)


@formula("aten.hypot", dtypes=FLOATS)
def hypot(self: Tensor, other: Tensor) -> Tensor:
    """max sqrt(1 + (min / max)^2), which does not overflow. An infinity wins over a NaN."""
    a, b = (t.abs() for t in promoted(self, other))
    large = torch.maximum(a, b)
    ratio = torch.where(large == 0, 0, torch.minimum(a, b) / large)
    return torch.where(a.isinf() | b.isinf(), math.inf, large * (1 + ratio * ratio).sqrt())


def _ignoring_nan(pick: Callable[..., Tensor], self: Tensor, other: Tensor) -> Tensor:
    """The extreme of the two, or the one that is a number."""
    a, b = promoted(self, other)
    return torch.where(a != a, b, torch.where(b != b, a, pick(a, b)))


formula("aten.fmax", dtypes=ORDERED)(functools.partial(_ignoring_nan, torch.maximum))
formula("aten.fmin", dtypes=ORDERED)(functools.partial(_ignoring_nan, torch.minimum))


@formula("aten.exp2")
def exp2(self: Tensor) -> Tensor:
    """2^x."""
    return torch.pow(2.0, as_float(self))


def _times_power_of_two(x: Tensor, exponent: Tensor) -> Tensor:
    """In three steps, as 2^n itself may overflow where the product does not."""
    limit = math.frexp(torch.finfo(x.dtype).max)[1] - 2
    exponent = exponent.to(x.dtype).clamp(-3 * limit, 3 * limit)
    third = (exponent / 3).trunc()
    factor = torch.pow(2.0, third)
    return x * factor * factor * torch.pow(2.0, exponent - 2 * third)


@formula("aten.ldexp.Tensor")
def ldexp(self: Tensor, other: Tensor) -> Tensor:
    """x 2^n."""
    if self.is_floating_point() and other.dtype not in INEXACT:
        return _times_power_of_two(self, other)
    return self * torch.pow(2.0, other)


@formula("aten.frexp.Tensor", dtypes=FLOATS)
def frexp(self: Tensor) -> tuple[Tensor, Tensor]:
    """x = m 2^e with 1/2 <= |m| < 1. The logarithm can be off by one, so m corrects it."""
    is_regular = self.isfinite() & (self != 0)
    estimate = torch.where(is_regular, self.abs().log2().floor() + 1, 0)
    size = _times_power_of_two(self, -estimate).abs()
    exponent = torch.where(is_regular, estimate + (size >= 1).int() - (size < 0.5).int(), 0)
    return _times_power_of_two(self, -exponent), exponent


@formula("aten.round.decimals", dtypes=FLOATS)
def round_to_decimals(self: Tensor, *, decimals: int) -> Tensor:
    """round(x 10^d) / 10^d, half to even."""
    scale = self.new_full((), 10.0 ** abs(decimals))
    return (self * scale).round() / scale if decimals >= 0 else (self / scale).round() * scale


@formula("aten.hardshrink_backward", "aten.softshrink_backward", dtypes=FLOATS)
def shrink_backward(grad: Tensor, self: Tensor, lambd: float) -> Tensor:
    """The gradient passes where |x| > lambda."""
    return torch.where(self.abs() <= lambd, 0, grad)


@formula("aten.threshold", widen=False, dtypes=REALS, replaces="compares integers with a float")
def threshold(self: Tensor, threshold: float, value: float) -> Tensor:
    """`value` where x <= threshold. For integers, the kernel truncates both numbers first."""
    if not self.is_floating_point():
        threshold, value = int(threshold), int(value)
    return torch.where(widen(self) <= threshold, self.new_full((), value), self)


@formula("aten.celu", dtypes=FLOATS, replaces="accepts alpha = 0")
def celu(self: Tensor, alpha: float = 1.0) -> Tensor:
    """x if positive, else alpha expm1(x / alpha)."""
    require(alpha != 0, "alpha must not be 0")
    return torch.where(self > 0, self, alpha * (self / alpha).expm1())


@formula("aten.threshold_backward", dtypes=REALS, replaces="keeps the dtype of the gradient")
def threshold_backward(grad_output: Tensor, self: Tensor, threshold: float) -> Tensor:
    """The gradient passes where x > threshold."""
    is_integral = torch.result_type(grad_output, self) not in INEXACT
    return torch.where(self <= (int(threshold) if is_integral else threshold), 0, grad_output)


@formula(
    "aten.addcmul.default",
    dtypes=(*INEXACT, *INTEGERS),
    replaces="fails on a fractional value for integers",
)
def addcmul(self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Any = 1) -> Tensor:
    """self + value tensor1 tensor2. For integers, the kernel truncates the value."""
    is_integral = all(t.dtype not in INEXACT for t in (self, tensor1, tensor2))
    return self + (int(value) if is_integral else value) * tensor1 * tensor2


@formula("aten.elu_backward", dtypes=FLOATS, replaces="accepts integers")
def elu_backward(
    grad_output: Tensor, alpha: float, scale: float, input_scale: float, is_result: bool, x: Tensor
) -> Tensor:
    """scale for x > 0, else the slope of alpha scale expm1(input_scale x)."""
    slope = input_scale * (
        x + alpha * scale if is_result else alpha * scale * (x * input_scale).exp()
    )
    is_positive = x > 0 if _torch.ELU_BACKWARD_KEEPS_NAN else ~(x <= 0)
    return grad_output * torch.where(is_positive, scale, slope)


@formula("aten.nextafter", widen=False, dtypes=ORDERED)
def nextafter(self: Tensor, other: Tensor) -> Tensor:
    """A step of just over half a spacing rounds to the neighbour (Rump and others, 2009)."""
    x, goal = promoted(self, other)
    require(x.is_floating_point(), "not implemented for {}", x.dtype, error=NotImplementedError)
    limits = torch.finfo(x.dtype)
    x, goal = widen(x), widen(goal)
    # Small numbers are scaled up, so that their step does not underflow.
    scale = torch.where(x.abs() < 1, 4 / limits.eps, torch.ones_like(x))
    step = (x * scale).abs() * (limits.eps / 2 * (1 + limits.eps))
    step = step.clamp(min=4 * limits.smallest_normal)
    moved = (x * scale + torch.where(goal > x, step, -step)) / scale
    moved = torch.where(x.isinf(), x.sign() * limits.max, torch.where(moved == 0, 0 * x, moved))
    return torch.where((x == goal) | goal.isnan(), goal, moved)
