"""Running sums, products and extremes."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from decomps.blocks.indexing import along, arange, pad
from decomps.blocks.logarithms import complex_log_add_exp
from decomps.blocks.loops import State
from decomps.blocks.precision import for_accumulation
from decomps.blocks.scans import scan
from decomps.core.registry import decomposition
from metas.checks import HALVES, INEXACT, NON_COMPLEX

Binary = Callable[[Tensor, Tensor], Tensor]


def _running(combine: Binary, values: Tensor, dim: int) -> Tensor:
    return scan(lambda earlier, later: [combine(*earlier, *later)], [values], dim)[0]


@decomposition("aten.cumsum.default", upcast=False)
def cumsum(self: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    """Integers accumulate in int64."""
    return _running(torch.add, for_accumulation(self, dtype), dim)


def _scaled(x: Tensor, base: float, exponent: Tensor) -> Tensor:
    """`x * base**exponent`, exactly, for a power of two and a whole exponent from -2 to 2."""
    one = torch.ones_like(exponent)
    for done in (0, 1):
        x = x * one.masked_fill(exponent > done, base).masked_fill(exponent < -done, 1 / base)
    return x


@decomposition("aten.cumprod.default", upcast=False)
def cumprod(self: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    """A scan multiplies stretches of terms, which may overflow where no running product does.

    So the terms are scaled by powers of two that keep the running products in range.
    """
    values = for_accumulation(self, dtype)
    if values.dtype not in INEXACT or values.ndim == 0:
        return _running(torch.mul, values, dim)
    sizes = values.detach().abs()
    bits = sizes.masked_fill(~((sizes > 0) & (sizes < math.inf)), 1).log().cumsum(dim) / math.log(2)
    step = 800 if bits.dtype == torch.float64 else 100  # two steps span the whole range
    exponents = (bits / step + 0.5).floor()
    before = pad(exponents, dim, 1, 0).narrow(dim, 0, values.shape[dim])
    products = _running(torch.mul, _scaled(values, 2.0**step, before - exponents), dim)
    # The kernel's product is a double, or a float for 16 bits. Once out of that range, it stays.
    least, most = (-150, 129) if (dtype or self.dtype) in HALVES else (-1075, 1025)
    underflows = (bits < least) & (products.abs() < math.inf)
    is_zero = underflows.cumsum(dim, dtype=bits.dtype) > 0
    overflows = (bits > most) & (products != 0) & ~is_zero
    is_infinite = overflows.cumsum(dim, dtype=bits.dtype) > 0
    limits = torch.ones_like(bits).masked_fill(is_zero, 0).masked_fill(is_infinite, math.inf)
    return _scaled(products * limits, 2.0**step, exponents)


@decomposition("aten.cummax.default", upcast=False, dtypes=NON_COMPLEX, fixed={"beats": torch.ge})
@decomposition("aten.cummin.default", upcast=False, dtypes=NON_COMPLEX, fixed={"beats": torch.le})
def running_extreme(self: Tensor, dim: int, *, beats: Binary) -> State:
    """The extreme so far and its index. The last of a tie wins, and so does the last NaN."""

    def better(earlier: State, later: State) -> list[Tensor]:
        wins = beats(later[0], earlier[0]) | (later[0] != later[0])
        return [torch.where(wins, new, old) for old, new in zip(earlier, later, strict=True)]

    if self.ndim == 0:
        return self, self.new_zeros((), dtype=torch.int64)
    index = along(arange(self.shape[dim], self), dim, self.ndim).expand(self.shape)
    return scan(better, [self, index], dim)


def _complex_logcumsumexp(self: Tensor, dim: int) -> Tensor:
    """A scan gives each value up to whole turns. A second one counts the kernel's turns.

    The kernel goes term by term, and stays on the branch of the sum or of the term, whichever
    has the larger real part.
    """
    if self.ndim == 0:
        return _complex_logcumsumexp(self[None], 0)[0]

    def count(earlier: State, later: State) -> list[Tensor]:
        return [torch.where(later[1], later[0], earlier[0] + later[0]), earlier[1] | later[1]]

    terms = torch.complex(pad(self.real, dim, 1, 0, -math.inf), pad(self.imag, dim, 1, 0))
    (sums,) = scan(lambda earlier, later: [complex_log_add_exp(*later, *earlier)], [terms], dim)
    before, after = (sums.narrow(dim, start, self.shape[dim]) for start in (0, 1))
    turns = ((complex_log_add_exp(self, before).imag - after.imag) / math.tau).round()
    starts_anew = self.real >= before.real
    turns, _ = scan(count, [torch.where(turns.isfinite(), turns, 0), starts_anew], dim)
    return torch.complex(after.real, after.imag + math.tau * turns)


@decomposition("aten.logcumsumexp.default", dtypes=INEXACT)
def logcumsumexp(self: Tensor, dim: int) -> Tensor:
    """max + log sum exp(x - max), scanning the two parts apart so that they round only once."""
    if self.is_complex():
        return _complex_logcumsumexp(self, dim)

    def merge(earlier: State, later: State) -> list[Tensor]:
        peak = torch.maximum(earlier[0], later[0])
        a, b = (s * torch.where(m == peak, 0, m - peak).exp() for m, s in (earlier, later))
        return [peak, a + b]

    peak, total = scan(merge, [self, torch.ones_like(self)], dim)
    return peak + total.log()
