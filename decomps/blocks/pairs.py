"""Complex arithmetic on pairs of real tensors."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.signs import with_sign_of


@dataclasses.dataclass(frozen=True)
class Pair:
    """real + i imag. The other operand of its operators may be real, or a number."""

    real: Any
    imag: Any

    def map(self, function: Callable[[Tensor], Any]) -> "Pair":
        return Pair(function(self.real), function(self.imag))

    def __neg__(self) -> "Pair":
        return Pair(-self.real, -self.imag)

    def __add__(self, other: Any) -> "Pair":
        if _is_complex(other):
            return Pair(self.real + other.real, self.imag + other.imag)
        real = self.real + other
        return Pair(real, self.imag.to(real.dtype).expand(real.shape))

    def __sub__(self, other: Any) -> "Pair":
        return self + -other

    def __mul__(self, other: Any) -> "Pair":
        return product(lambda a, b: a * b, self, other)

    def __truediv__(self, other: Any) -> "Pair":
        """The divisor is scaled to about 1 first, so that its square does not overflow."""
        if not _is_complex(other):
            return self.map(lambda part: part / other)
        if isinstance(other, complex):
            return self * (1 / other) if other else self / 0.0
        size = torch.maximum(other.real.abs(), other.imag.abs())
        c, d = other.real / size, other.imag / size
        quotient = self * Pair(c, -d) / (c * c + d * d) / size
        return select(size == 0, self / size, quotient)

    def conjugate(self) -> "Pair":
        return Pair(self.real, -self.imag)

    def times_i(self) -> "Pair":
        return Pair(-self.imag, self.real)

    def is_nonzero(self) -> Tensor:
        return (self.real != 0) | (self.imag != 0)

    def abs(self) -> Tensor:
        return torch.hypot(self.real, self.imag)

    def reciprocal(self) -> "Pair":
        return as_pair(torch.ones_like(self.real)) / self

    def exp(self) -> "Pair":
        size = self.real.exp()
        imag = torch.where(self.imag == 0, self.imag, size * self.imag.sin())
        return Pair(size * self.imag.cos(), imag)

    def expm1(self) -> "Pair":
        half = (self.imag / 2).sin()
        return Pair(self.real.expm1() * self.imag.cos() - 2 * half * half, self.exp().imag)

    def log(self) -> "Pair":
        return Pair(self.abs().log(), torch.atan2(self.imag, self.real))

    def log1p(self) -> "Pair":
        x, y, plain = self.real, self.imag, (self + 1).log()
        near_zero = (x * (2 + x) + y * y).log1p() / 2
        return Pair(torch.where(x.abs() + y.abs() < 0.5, near_zero, plain.real), plain.imag)

    def sqrt(self) -> "Pair":
        """The larger part from the modulus, and the smaller by division, which does not cancel."""
        large = (self.abs() / 2 + self.real.abs() / 2).sqrt()
        small = torch.where(large == 0, 0, self.imag.abs() / (2 * large))
        root = select(self.real >= 0, Pair(large, small), Pair(small, large))
        return Pair(root.real, with_sign_of(self.imag, root.imag))

    def sinh(self) -> "Pair":
        return Pair(self.real.sinh() * self.imag.cos(), self.real.cosh() * self.imag.sin())

    def cosh(self) -> "Pair":
        return Pair(self.real.cosh() * self.imag.cos(), self.real.sinh() * self.imag.sin())

    def tanh(self) -> "Pair":
        """(tanh x + i tan y) / (1 + i tanh x tan y)."""
        a, b = self.real.tanh(), self.imag.tan()
        return Pair(a, b) / Pair(torch.ones_like(a), a * b)

    def atanh(self) -> "Pair":
        return (self.log1p() - (-self).log1p()) / 2

    def _kahans_roots(self) -> tuple["Pair", "Pair"]:
        return Pair(1 - self.real, -self.imag).sqrt(), (self + 1).sqrt()

    def asin(self) -> "Pair":
        """As acos, from sqrt(1 - z) and sqrt(1 + z) (Kahan, 1987)."""
        a, b = self._kahans_roots()
        return Pair(torch.atan2(self.real, (a * b).real), (a.conjugate() * b).imag.asinh())

    def acos(self) -> "Pair":
        a, b = self._kahans_roots()
        return Pair(2 * torch.atan2(a.real, b.real), (b.conjugate() * a).imag.asinh())

    def acosh(self) -> "Pair":
        angle = self.acos()
        return Pair(angle.imag.abs(), with_sign_of(self.imag, angle.real))

    def __pow__(self, exponent: Any) -> "Pair":
        if isinstance(exponent, int | float) and exponent in (1, 2, 3):
            return math.prod([self] * (int(exponent) - 1), start=self)  # type: ignore[call-overload]
        logarithm = self.log()
        power = (logarithm * exponent).exp()
        wanted = as_pair(exponent, self.real)
        at_zero = torch.where(wanted.is_nonzero(), torch.where(wanted.real > 0, 0, math.nan), 1)
        return select(self.is_nonzero(), power, as_pair(at_zero.to(self.real.dtype)))


def _is_complex(value: Any) -> bool:
    return isinstance(value, Pair | complex)


def as_pair(value: Any, like: Tensor | None = None) -> Pair:
    """A real tensor as a pair; or a number, in the dtype of `like`."""
    if isinstance(value, Pair):
        return value
    if isinstance(value, Tensor):
        return Pair(value, torch.zeros_like(value))
    assert like is not None
    return Pair(like.new_full((), value.real), like.new_full((), value.imag))


def select(condition: Tensor, a: Pair, b: Pair) -> Pair:
    return Pair(torch.where(condition, a.real, b.real), torch.where(condition, a.imag, b.imag))


def product(multiply: Callable[[Any, Any], Tensor], a: Any, b: Any) -> Pair:
    """Any product that is linear in each factor."""
    if not _is_complex(b):
        return a.map(lambda part: multiply(part, b))
    if not _is_complex(a):
        return Pair(multiply(a, b.real), multiply(a, b.imag))
    return Pair(
        multiply(a.real, b.real) - multiply(a.imag, b.imag),
        multiply(a.real, b.imag) + multiply(a.imag, b.real),
    )
