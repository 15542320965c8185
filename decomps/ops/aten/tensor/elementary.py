"""Core pointwise ops that small backends lack, in terms of simpler ones.

Each entry uses only those above it, so no table can loop among them.
"""

import math

import torch
from torch import Tensor

from decomps.blocks.data_dependent import raise_if_any
from decomps.blocks.precision import as_float, promoted, real_operands
from decomps.blocks.signs import is_negative, with_sign_of
from decomps.core.diagnostics import Declined
from decomps.core.entry import backend_supports
from decomps.core.registry import decomposition
from metas.checks import NON_COMPLEX, REALS


@decomposition("aten.log1p.default", dtypes=NON_COMPLEX)
def log1p(self: Tensor) -> Tensor:
    """log(u) x / (u - 1) with u = 1 + x, which cancels the rounding of u (Kahan)."""
    x = as_float(self)
    u = 1 + x
    return torch.where((u == 1) | (u == math.inf), x, u.log() * (x / (u - 1)))


@decomposition("aten.expm1.default", dtypes=NON_COMPLEX)
def expm1(self: Tensor) -> Tensor:
    """(u - 1) x / log(u) near 0, with u = exp(x) (Kahan)."""
    x = as_float(self)
    u = x.exp()
    return torch.where(u == 1, x, torch.where(x.abs() < 1, (u - 1) * (x / u.log()), u - 1))


@decomposition("aten.tan.default", dtypes=NON_COMPLEX)
def tan(self: Tensor) -> Tensor:
    """sin x / cos x."""
    return as_float(self).sin() / as_float(self).cos()


def _half_exp(size: Tensor) -> Tensor:
    """exp(x) / 2, which is finite for a little longer than exp(x)."""
    root = (0.5 * size).exp()
    return 0.5 * root * root


@decomposition("aten.cosh.default", dtypes=NON_COMPLEX)
def cosh(self: Tensor) -> Tensor:
    """(exp x + exp -x) / 2."""
    half = _half_exp(as_float(self).abs())
    return half + 0.25 / half


@decomposition("aten.sinh.default", dtypes=NON_COMPLEX)
def sinh(self: Tensor) -> Tensor:
    """(t + t / (t + 1)) / 2 with t = expm1 |x|."""
    x = as_float(self)
    t = x.abs().expm1()
    return with_sign_of(x, torch.where(x.abs() < 20, 0.5 * (t + t / (t + 1)), _half_exp(x.abs())))


@decomposition("aten.tanh.default", dtypes=NON_COMPLEX)
def tanh(self: Tensor) -> Tensor:
    """-t / (t + 2) with t = expm1(-2 |x|)."""
    x = as_float(self)
    t = (-2 * x.abs()).expm1()
    return with_sign_of(x, -t / (t + 2))


_HUGE = 2.0**28  # beyond it, x^2 + 1 is x^2 in float64


@decomposition("aten.asinh.default", dtypes=NON_COMPLEX)
def asinh(self: Tensor) -> Tensor:
    """log1p(|x| + x^2 / (1 + sqrt(1 + x^2)))."""
    x = as_float(self)
    a = x.abs()
    moderate = (a + a * a / (1 + (1 + a * a).sqrt())).log1p()
    return with_sign_of(x, torch.where(a > _HUGE, a.log() + math.log(2), moderate))


@decomposition("aten.acosh.default", dtypes=NON_COMPLEX)
def acosh(self: Tensor) -> Tensor:
    """log1p(t + sqrt(t) sqrt(t + 2)) with t = x - 1."""
    x = as_float(self)
    t = x - 1
    return torch.where(x > _HUGE, x.log() + math.log(2), (t + t.sqrt() * (t + 2).sqrt()).log1p())


@decomposition("aten.atanh.default", dtypes=NON_COMPLEX)
def atanh(self: Tensor) -> Tensor:
    """log1p(2 |x| / (1 - |x|)) / 2."""
    x = as_float(self)
    a = x.abs()
    return with_sign_of(x, torch.where(a > 1, math.nan, 0.5 * (2 * a / (1 - a)).log1p()))


@decomposition("aten.atan.default", dtypes=NON_COMPLEX)
def atan(self: Tensor) -> Tensor:
    """Taylor's series on [0, tan(pi / 8)], after atan x = pi / 2 - atan(1 / x) and one halving."""
    x = as_float(self)
    is_steep = x.abs() > 1
    a = torch.where(is_steep, x.abs().reciprocal(), x.abs())
    doubled = 2 * a / (1 + (1 + a * a).sqrt())
    square, series = 0.25 * doubled * doubled, torch.zeros_like(a)
    for k in reversed(range(21 if x.dtype == torch.float64 else 10)):
        series = 1 / (2 * k + 1) - square * series
    return with_sign_of(x, torch.where(is_steep, math.pi / 2 - doubled * series, doubled * series))


@decomposition("aten.atan2.default", dtypes=NON_COMPLEX)
def atan2(self: Tensor, other: Tensor) -> Tensor:
    """atan |y / x|, moved to the quadrant of (x, y); zeros and infinities as in IEEE 754."""
    y, x = real_operands(self, other)
    slope = torch.where(
        y.isinf() & x.isinf(), 1, torch.where((y == 0) & (x == 0), 0, (y / x).abs())
    )
    return with_sign_of(y, torch.where(is_negative(x), math.pi - slope.atan(), slope.atan()))


@decomposition("aten.asin.default", dtypes=NON_COMPLEX)
def asin(self: Tensor) -> Tensor:
    """atan(x / sqrt((1 - x) (1 + x)))."""
    x = as_float(self)
    return (x / ((1 - x) * (1 + x)).sqrt()).atan()


@decomposition("aten.acos.default", dtypes=NON_COMPLEX)
def acos(self: Tensor) -> Tensor:
    """2 atan(sqrt(1 - x) / sqrt(1 + x))."""
    x = as_float(self)
    return 2 * ((1 - x).sqrt() / (1 + x).sqrt()).atan()


def _truncated_remainder(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """fmod, and where it has the other sign than the divisor."""
    if not a.is_floating_point():
        raise_if_any((b == 0).expand(torch.broadcast_shapes(a.shape, b.shape)), "division by zero")
    rest = a.fmod(b)
    return rest, (rest != 0) & ((rest < 0) != (b < 0))


def _operands(self: Tensor | float, other: Tensor | float) -> tuple[Tensor, Tensor]:
    if (dtype := torch.result_type(self, other)) not in REALS:
        raise Declined(f"there is no decomposition for {dtype}")
    return promoted(self, other)


@decomposition("aten.remainder.Tensor", "aten.remainder.Scalar", "aten.remainder.Scalar_Tensor")
def remainder(self: Tensor | float, other: Tensor | float) -> Tensor:
    """fmod, moved by one divisor to take the divisor's sign."""
    a, b = _operands(self, other)
    rest, is_opposed = _truncated_remainder(a, b)
    return torch.where(is_opposed, rest + b, rest)


def _exact_quotient(multiple: Tensor, b: Tensor) -> Tensor:
    """An integer quotient by float32 division, refined until all its bits are right."""
    multiple, divisor = multiple.long(), b.to(torch.float32)
    quotient = torch.zeros_like(multiple)
    for _ in range(b.element_size() // 2 + 1):  # each round settles over 20 bits
        missing = (multiple - quotient * b).to(torch.float32) / divisor
        quotient = quotient + missing.round().clamp(-(2.0**63), 2.0**63 - 2.0**39).long()
    return quotient


@decomposition("aten.div.Tensor_mode", "aten.div.Scalar_mode", dtypes=REALS)
def div(self: Tensor, other: Tensor | float, *, rounding_mode: str | None) -> Tensor:
    """(a - fmod(a, b)) / b, less one to round down. As in Python, that is not floor(a / b)."""
    if rounding_mode is None:
        return self / other
    a, b = _operands(self, other)
    if rounding_mode == "trunc" and a.is_floating_point():
        return (a / b).trunc()
    rest, is_opposed = _truncated_remainder(a, b)
    if not a.is_floating_point() and backend_supports(torch.ops.aten.floor_divide.default, a, b):
        return torch.floor_divide(a - rest if rounding_mode == "trunc" else a, b)
    if not a.is_floating_point():
        quotient = _exact_quotient(a - rest, b)
        return quotient if rounding_mode == "trunc" else quotient - is_opposed.long()
    quotient = (a - rest) / b - is_opposed.to(a.dtype)
    whole = quotient.floor()
    whole = torch.where(quotient == 0, 0 * (a / b), whole + (quotient - whole > 0.5))
    return torch.where(b == 0, a / b, whole)
