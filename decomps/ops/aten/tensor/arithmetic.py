"""Core arithmetic, rounding and clamping, from add, mul, div, fmod, comparisons and where."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.precision import as_float, promoted
from decomps.core.diagnostics import Declined
from decomps.core.registry import decomposition
from metas.checks import FLOATS, INEXACT, INTEGERS, NON_COMPLEX, REALS, common_dtype, require
from metas.compat import versions

aten = torch.ops.aten
Operand = Tensor | float


@decomposition("aten.neg.default", dtypes=(*INEXACT, *REALS), upcast=False)
def neg(self: Tensor) -> Tensor:
    """x times -1."""
    if self.is_complex():  # an infinite part times 0 would be NaN
        return torch.view_as_complex(torch.view_as_real(self.resolve_conj()) * -1)
    return self * -1


@decomposition("aten.sub.Tensor", dtypes=(*INEXACT, *NON_COMPLEX))
def sub(self: Tensor, other: Operand, *, alpha: Any = 1) -> Tensor:
    """a + -b."""
    for operand in (self, other):
        require(torch.result_type(operand, True) != torch.bool, "an operand must not be boolean")
    a, b = promoted(self, other)
    return a + -(b if alpha == 1 else b * alpha)


@decomposition("aten.abs.default", dtypes=REALS, upcast=False)
def abs_(self: Tensor) -> Tensor:
    """-x below 0, and 0 for either zero."""
    return torch.where(self == 0, 0, torch.where(self < 0, -self, self))


@decomposition("aten.sign.default", dtypes=NON_COMPLEX, upcast=False)
def sign(self: Tensor) -> Tensor:
    """1 above 0, -1 below it, else 0."""
    return torch.where(self < 0, -1, (self > 0).to(torch.int32))


@decomposition("aten.reciprocal.default", dtypes=NON_COMPLEX)
def reciprocal(self: Tensor) -> Tensor:
    """1 / x."""
    return as_float(self).new_ones(()) / as_float(self)


@decomposition("aten.rsqrt.default", dtypes=NON_COMPLEX)
def rsqrt(self: Tensor) -> Tensor:
    """1 / sqrt x."""
    return as_float(self).sqrt().reciprocal()


@decomposition("aten.sigmoid.default", dtypes=NON_COMPLEX)
def sigmoid(self: Tensor) -> Tensor:
    """1 / (1 + exp -x)."""
    return (1 + (-as_float(self)).exp()).reciprocal()


@decomposition("aten.log2.default", dtypes=NON_COMPLEX, fixed={"base": 2})
@decomposition("aten.log10.default", dtypes=NON_COMPLEX, fixed={"base": 10})
def logarithm(self: Tensor, *, base: int) -> Tensor:
    """log x / log base, made exact for the powers of the base: callers round it up or down."""
    x = as_float(self)
    estimate = x.log() / math.log(base)
    whole = estimate.round()
    return torch.where(torch.pow(base, whole) == x, whole, estimate)


@decomposition("aten.trunc.default", dtypes=REALS)
def trunc(self: Tensor) -> Tensor:
    """x - fmod(x, 1), which keeps an infinity and the sign of a zero."""
    if not self.is_floating_point():
        return self
    whole = torch.where(self.abs() < 1, self * 0, self - self.fmod(self.new_ones(())))
    return torch.where(self.isinf(), self, whole)


@decomposition("aten.floor.default", dtypes=REALS)
def floor(self: Tensor) -> Tensor:
    """trunc x, less one where that lies above x."""
    if not self.is_floating_point():
        return self
    whole = self.trunc()
    return torch.where(self < whole, whole - 1, whole)


@decomposition("aten.ceil.default", dtypes=REALS)
def ceil(self: Tensor) -> Tensor:
    """-floor(-x)."""
    return -(-self).floor() if self.is_floating_point() else self


@decomposition("aten.round.default", dtypes=REALS)
def round_(self: Tensor) -> Tensor:
    """To the nearest whole number; from a half, to the even one."""
    if not self.is_floating_point():
        return self
    below = self.floor()
    excess, is_odd = self - below, (below * 0.5).floor() * 2 < below
    nearest = torch.where((excess > 0.5) | ((excess == 0.5) & is_odd), below + 1, below)
    return torch.where(nearest == 0, self * 0, nearest)


@decomposition("aten.maximum.default", dtypes=NON_COMPLEX, fixed={"beats": torch.gt})
@decomposition("aten.minimum.default", dtypes=NON_COMPLEX, fixed={"beats": torch.lt})
def extreme_of_two(self: Tensor, other: Tensor, *, beats: Callable[..., Tensor]) -> Tensor:
    """The larger or the smaller one. A NaN wins."""
    a, b = promoted(self, other)
    return torch.where(beats(b, a) | b.isnan() if b.is_floating_point() else beats(b, a), b, a)


@decomposition("aten.clamp.default", "aten.clamp.Tensor", dtypes=REALS)
def clamp(self: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """minimum(maximum(x, min), max)."""
    require(min is not None or max is not None, "min or max must be given")
    if self.dtype in INTEGERS and common_dtype(self, min, max) == self.dtype:
        fits = torch.iinfo(self.dtype)
        lowest = fits.min or -fits.max  # the kernel wraps a negative limit of an unsigned tensor
        if any(isinstance(n, int) and not lowest <= n <= fits.max for n in (min, max)):
            raise Declined(f"a limit does not fit {self.dtype}")
    for pick, limit in ((torch.maximum, min), (torch.minimum, max)):
        self = self if limit is None else pick(*promoted(self, limit))
    return self


@decomposition("aten.hardtanh.default", dtypes=REALS)
def hardtanh(self: Tensor, min_val: float = -1, max_val: float = 1) -> Tensor:
    """`clamp`. For integers, the kernel truncates the limits."""
    if not self.is_floating_point():
        min_val, max_val = int(min_val), int(max_val)
        if versions.HARDTANH_SATURATES_LIMITS:
            limits = torch.iinfo(self.dtype)
            min_val, max_val = max(min_val, limits.min), min(max_val, limits.max)
        is_in_range = self.dtype.is_signed or min(min_val, max_val) >= 0
        require(is_in_range, "an unsigned tensor needs limits from 0 up")
    return self.clamp(min_val, max_val)


@decomposition("aten.relu.default", dtypes=REALS, upcast=False)
def relu(self: Tensor) -> Tensor:
    """0 below 0."""
    return torch.where(self < 0, 0, self)


@decomposition("aten.leaky_relu.default", dtypes=FLOATS)
def leaky_relu(self: Tensor, negative_slope: float = 0.01) -> Tensor:
    """x if positive, else slope x."""
    return torch.where(self > 0, self, self * negative_slope)


@decomposition("aten.elu.default", dtypes=FLOATS)
def elu(self: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    """scale x if positive, else alpha scale expm1(input_scale x)."""
    return torch.where(self > 0, self * scale, (self * input_scale).expm1() * (alpha * scale))
