"""Formulas for ops that have no entry, for a target that lacks them in some dtypes or in all."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import upsample_compute_output_size
from torch._ops import OpOverload

from decomps.blocks.extremes import never_empty
from decomps.blocks.indexing import floor_div
from decomps.blocks.precision import upcast
from decomps.blocks.signs import is_negative
from decomps.core.entry import backend_supports
from metas.checks import INTEGERS
from metas.ops.aten.reduction import reduced_dims, reduced_shape

aten = torch.ops.aten


def _sum(self: Tensor, dim: Sequence[int] | None, keepdim: bool = False, **_options: Any) -> Any:
    """The last of the running sums. Some kernels add everything up in float32."""
    is_wide = self.dtype in (torch.int64, torch.float64)
    if not is_wide or not backend_supports(aten.cumsum.default, self, 0):
        return NotImplemented
    dims = reduced_dims(self, dim)
    rows = self.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims))
    total = never_empty(rows, -1, 0).cumsum(-1).select(-1, -1)
    return total.reshape(reduced_shape(self, dims, keepdim)).clone()


def _fmod(self: Tensor, other: Tensor) -> Any:
    """For integers: a - b floor(a / b), moved by one divisor to take the sign of a."""
    if self.dtype not in INTEGERS:
        return NotImplemented
    if backend_supports(aten.div.Tensor_mode, self, other, rounding_mode="floor"):
        rest = self - other * floor_div(self, other)
    elif backend_supports(aten.floor_divide.default, self, other):
        rest = self - other * torch.floor_divide(self, other)
    else:
        return NotImplemented
    return torch.where((rest != 0) & ((self < 0) != (other < 0)), rest - other, rest)


def _by_squaring(base: Tensor, exponent: Tensor, bits: int) -> Tensor:
    power = torch.ones_like(base)
    for bit in range(bits):
        power, base = torch.where(exponent & (1 << bit) != 0, power * base, power), base * base
    return power


def _power(self: Tensor, exponent: Tensor) -> Tensor:
    """|x|^n exp((y - n) log |x|), with n the whole part of y, up to 31: small powers are exact.

    A negative x needs a whole y, and gives its sign if that is odd. Of the integers, only 1 and -1
    have a negative power other than 0.
    """
    if self.dtype in INTEGERS:
        power = _by_squaring(self, exponent.abs(), self.itemsize * 8 - self.dtype.is_signed)
        return torch.where((exponent < 0) & (self.abs() != 1), 0, power)
    x, y = upcast(self), upcast(exponent)
    n = torch.where(y.isnan(), 0, y.clamp(-31, 31)).int()
    whole, rest = _by_squaring(x.abs(), n.abs(), 5), y - n
    is_one = (rest == 0) | (x == 1) | ((x == -1) & y.isinf())
    size = torch.where(n < 0, 1 / whole, whole) * torch.where(
        is_one, 1, (rest * x.abs().log()).exp()
    )
    is_whole = y.floor() == y
    signed = torch.where(is_negative(x) & is_whole & ((y / 2).floor() != y / 2), -size, size)
    return torch.where((x < 0) & ~x.isinf() & ~is_whole, torch.nan, signed).to(self.dtype)


def _erf(self: Tensor) -> Any:
    """In float64: the Taylor series up to 1/2, and beyond that 1 - exp(-x^2) erfcx(x)."""
    if self.dtype != torch.float64:
        return NotImplemented
    square, series = self * self, torch.zeros_like(self)
    for n in reversed(range(13)):
        series = 2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1) - square * series
    tail = (-square).exp() * aten.special_erfcx(self.abs())
    return torch.where(square < 0.25, self * series, self.sign() * (1 - tail))


def _resized(op: OpOverload, x: Tensor, size: Any, align_corners: bool, factors: Any) -> Any:
    """Through the op's own entry. Torch's composite would give NaN beside an infinity."""
    size = size or upsample_compute_output_size(x.shape, None, factors)
    return op(x, size, align_corners, *(factors or ()))


_LINEAR = (aten.upsample_linear1d, aten.upsample_bilinear2d)
EXPANSIONS: dict[OpOverload, Callable[..., Any]] = {
    aten.sum.dim_IntList: _sum,
    **{each.vec: functools.partial(_resized, each.default) for each in _LINEAR},
    aten.erf.default: _erf,
    aten.fmod.Tensor: _fmod,
    aten.pow.Tensor_Tensor: _power,
}
