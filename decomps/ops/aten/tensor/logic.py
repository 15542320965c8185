"""Comparisons, logic and bits, from eq, lt, bitwise_and and where."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from decomps.blocks.precision import promoted
from decomps.core.registry import decomposition
from metas.checks import INEXACT, INTEGERS, NON_COMPLEX

Binary = Callable[[Tensor, Tensor], Tensor]
_BITS = (*INTEGERS, torch.bool)


def _truth(self: Tensor) -> Tensor:
    return self if self.dtype == torch.bool else self != 0


@decomposition("aten.logical_not.default", upcast=False)
def logical_not(self: Tensor) -> Tensor:
    """x == 0."""
    return self == self.new_zeros(())


@decomposition("aten.logical_and.default", upcast=False)
def logical_and(self: Tensor, other: Tensor) -> Tensor:
    """b where a holds."""
    return torch.where(_truth(self), _truth(other), False)


@decomposition("aten.logical_or.default", upcast=False)
def logical_or(self: Tensor, other: Tensor) -> Tensor:
    """b where a does not hold."""
    return torch.where(_truth(self), True, _truth(other))


@decomposition("aten.logical_xor.default", upcast=False)
def logical_xor(self: Tensor, other: Tensor) -> Tensor:
    """a != b."""
    return _truth(self) != _truth(other)


@decomposition("aten.ne.Tensor", upcast=False)
def ne(self: Tensor, other: Tensor) -> Tensor:
    """not a == b."""
    return (self == other).logical_not()


@decomposition("aten.gt.Tensor", dtypes=NON_COMPLEX, upcast=False)
def gt(self: Tensor, other: Tensor) -> Tensor:
    """b < a."""
    return other < self


@decomposition("aten.le.Tensor", dtypes=NON_COMPLEX, upcast=False, fixed={"strictly": torch.lt})
@decomposition("aten.ge.Tensor", dtypes=NON_COMPLEX, upcast=False, fixed={"strictly": torch.gt})
def or_equal(self: Tensor, other: Tensor, *, strictly: Binary) -> Tensor:
    """The strict comparison, or a == b. The negated opposite would hold for a NaN."""
    return strictly(self, other).logical_or(self == other)


@decomposition("aten.isnan.default", upcast=False)
def isnan(self: Tensor) -> Tensor:
    """x != x."""
    return self != self if self.dtype in INEXACT else torch.zeros_like(self)


@decomposition("aten.isinf.default", dtypes=NON_COMPLEX, upcast=False)
def isinf(self: Tensor) -> Tensor:
    """|x| == infinity."""
    return self.abs() == math.inf if self.is_floating_point() else torch.zeros_like(self)


@decomposition("aten.bitwise_not.default", dtypes=_BITS)
def bitwise_not(self: Tensor) -> Tensor:
    """-x - 1, in two's complement."""
    return self.logical_not() if self.dtype == torch.bool else -self - 1


@decomposition("aten.bitwise_or.Tensor", dtypes=_BITS)
def bitwise_or(self: Tensor, other: Tensor) -> Tensor:
    """a + b - (a & b), wrapping around."""
    a, b = promoted(self, other)
    return a.logical_or(b) if a.dtype == torch.bool else a - (a & b) + b


@decomposition("aten.bitwise_xor.Tensor", dtypes=_BITS)
def bitwise_xor(self: Tensor, other: Tensor) -> Tensor:
    """(a | b) - (a & b)."""
    a, b = promoted(self, other)
    return a != b if a.dtype == torch.bool else (a | b) - (a & b)
