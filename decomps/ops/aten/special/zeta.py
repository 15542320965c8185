"""Hurwitz's zeta function, the sum of (q + k)^-s over k >= 0, and the polygamma functions."""

import functools
import math
from fractions import Fraction

import torch
from torch import Tensor

from decomps.blocks.indexing import arange
from decomps.blocks.precision import as_float, real_operands
from decomps.core.registry import decomposition
from decomps.ops.aten.special.gamma import digamma
from metas.checks import NON_COMPLEX, SPECIAL_DTYPES, require

# How many terms are summed one by one, and how many corrections the rest gets.
_TERMS = {torch.float32: (7, 5), torch.float64: (11, 10)}


@functools.cache
def _bernoulli_over_factorial(n: int) -> Fraction:
    """The coefficient of t^n in t / (exp t - 1)."""
    earlier = (_bernoulli_over_factorial(k) / math.factorial(n + 1 - k) for k in range(n))
    return Fraction(n == 0) - sum(earlier)


def _power_of_sum(a: Tensor, b: Tensor, exponent: Tensor) -> Tensor:
    """(a + b)^exponent, corrected for the rounding of the sum (Knuth's two-sum)."""
    total = a + b
    from_b = total - a
    lost = (a - (total - from_b)) + (b - from_b)
    power = total.pow(exponent)
    corrected = power + power * (exponent * lost / total)
    return torch.where(corrected.isfinite(), corrected, power)


def _tail(s: Tensor, q: Tensor, start: Tensor) -> Tensor:
    """The terms from `start` on, by the formula of Euler and Maclaurin (DLMF 25.11.43)."""
    w, series = q + start, torch.zeros_like(q)
    for j in range(_TERMS[q.dtype][1], 0, -1):
        growth = (s + (2 * j - 1)) / w * ((s + 2 * j) / w)
        series = float(_bernoulli_over_factorial(2 * j)) + growth * series
    power = _power_of_sum(q, start, 1 - s)
    return torch.where(power == 0, 0, power / (s - 1) + power * (0.5 + s / w * series) / w)


def _hurwitz(s: Tensor, q: Tensor) -> Tensor:
    """For q < 0: the sum over all integers k, less the terms with k < 0."""
    count = _TERMS[q.dtype][0]
    # From the last term to the first, so that the small ones are added first.
    k = (count - 1) - arange(count, q).to(q.dtype).view(count, *[1] * q.ndim)
    is_negative, r = q < 0, q - q.round()
    first, near, is_odd = is_negative.to(q.dtype), r.abs(), s % 2 == 1
    ends = torch.stack([first + count, *(torch.full_like(q, count + i) for i in (0, 1))])
    own_tail, near_tail, far_tail = _tail(s, torch.stack([q.abs(), near, -near]), ends)
    terms = _power_of_sum(q.abs(), first + k, -s)
    one_sided = (own_tail + terms[:-1].sum(0)) + terms[-1]
    # Terms on either side of 0 are taken in pairs: for an odd s, they nearly cancel.
    change = (-s * ((1 - 2 * near) / (near + k)).log1p()).expm1()
    pairs = _power_of_sum(near, k, -s) * torch.where(is_odd, -change, 2 + change)
    two_sided = near_tail + torch.where(is_odd, -far_tail, far_tail) + pairs[:-1].sum(0)
    two_sided = two_sided + pairs[-1]
    reflected = torch.where(is_odd, two_sided * r.sign() + one_sided, two_sided - one_sided)
    result = torch.where(is_negative, torch.where(s == s.floor(), reflected, math.nan), one_sided)
    return torch.where((q <= 0) & (q == q.floor()), math.inf, result)


@decomposition("aten.special_zeta", dtypes=SPECIAL_DTYPES)
def zeta(self: Tensor | float, other: Tensor | float) -> Tensor:
    """Infinite for s = 1 and at the poles in q. NaN for s < 1, and for q < 0 unless s is whole."""
    s, q = torch.broadcast_tensors(*real_operands(self, other))
    has_no_limit = (q == math.inf) | ((s == math.inf) & (q > 1))  # in the kernels
    result = torch.where(has_no_limit, math.nan, _hurwitz(s, q))
    return torch.where(s == 1, math.inf, torch.where(s < 1, math.nan, result))


@decomposition("aten.polygamma", dtypes=NON_COMPLEX)
def polygamma(n: int, self: Tensor) -> Tensor:
    """(-1)^(n + 1) n! zeta(n + 1, x)."""
    require(n >= 0, "n must not be negative, got {}", n)
    x = as_float(self)
    if n == 0:
        return digamma(x)
    factor = float(math.factorial(n)) if n <= 170 else math.inf
    result = _hurwitz(x.new_full((), n + 1), x) * (factor if n % 2 else -factor)
    # The kernels have no limit at one of the infinities.
    return torch.where(x == (-math.inf if n == 1 else math.inf), math.nan, result)
