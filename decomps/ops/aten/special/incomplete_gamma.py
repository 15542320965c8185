"""The regularised incomplete gamma functions P(a, x) and Q = 1 - P, without a loop.

Each method gives the smaller of the two, in a region where a fixed number of terms is enough.
"""

import math

import torch
from torch import Tensor

from decomps.blocks.fits import fitted
from decomps.blocks.precision import float_operands
from decomps.core.registry import decomposition
from decomps.ops.aten.special.erf import positive_erfcx
from decomps.ops.aten.special.gamma import stirling_remainder


def _terms(x: Tensor, single: int, double: int) -> range:
    return range(single if x.dtype == torch.float32 else double, 0, -1)


def _series(a: Tensor, x: Tensor) -> Tensor:
    """P over x^a exp(-x) / Gamma(a + 1), for x < max(a, 1) (DLMF 8.7.1)."""
    total = torch.ones_like(x)
    for k in _terms(x, 32, 52):
        total = 1 + total * x / (a + k)
    return total


def _fraction(a: Tensor, x: Tensor) -> Tensor:
    """Q over the factor of `_series`, by Legendre's continued fraction, for x >= max(a, 1)."""
    gap, rest = x - a, torch.zeros_like(x)
    for k in _terms(x, 26, 100):
        rest = (a - k) / (gap + (2 * k + 1) + rest) * k
    return a / (gap + 1 + rest)


def _near_origin(a: Tensor, x: Tensor, log_gamma: Tensor) -> Tensor:
    """Q for a < 1 and x < 1 (DLMF 8.7.3). `log_gamma` is lgamma(1 + a)."""
    total = torch.zeros_like(x)
    for k in _terms(x, 11, 19):
        total = x / k * (1 / (a + k) - total)
    change = (a * x.log() - log_gamma).expm1()
    return (1 + change) * a * total - change


def _uniform(a: Tensor, mu: Tensor, gap: Tensor) -> Tensor:
    """min(P, Q) over exp(-a gap), for a large and x near a (Temme; DLMF 8.12.3)."""
    eta, total = mu.sign() * (2 * gap).sqrt(), torch.zeros_like(a)
    for k in _terms(a, 4, 12):
        total = fitted(f"temme{k - 1}", eta) + total / a
    correction = torch.where(mu < 0, -total, total) / (math.sqrt(2 * math.pi) * a.sqrt())
    return 0.5 * positive_erfcx((a * gap).sqrt()) + correction


def _both(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    mu = (x - a) / a
    is_near = (mu > -0.625) & (mu < 1.25)
    gap = torch.where(is_near, mu * mu * fitted("log1p_gap", mu), mu - (x / a).log())
    decay = (-a * gap).exp()
    log_gamma = fitted("lgamma1p", torch.where(a < 0.5, a, a - 1))
    log_gamma = log_gamma + torch.where(a < 0.5, 0, a.log())
    direct = x.clamp(max=1000).pow(a) * (-x).exp() * (-log_gamma).exp()
    by_stirling = decay * (-stirling_remainder(a)).exp() / (math.sqrt(2 * math.pi) * a.sqrt())
    factor, is_lower = torch.where(a < 1.5, direct, by_stirling), (x < a) | (x < 1)
    smaller = factor * torch.where(is_lower, _series(a, x), _fraction(a, x))
    smaller = torch.where(is_near & (a >= 20), decay * _uniform(a, mu, gap), smaller)
    upper = torch.where((a < 1) & (smaller > 0.5), _near_origin(a, x, log_gamma), 1 - smaller)
    lower = torch.where(smaller > 0.5, 1 - upper, smaller)
    return torch.where(is_lower, lower, 1 - smaller), torch.where(is_lower, upper, smaller)


def _with_limits(a: Tensor, x: Tensor, inside: Tensor, at_zero: float) -> Tensor:
    """The edges of the domain, in the order in which the kernels test them."""
    result = torch.where(x == math.inf, 1 - at_zero, inside)
    result = torch.where((x == 0) | (a == math.inf), at_zero, result)
    result = torch.where(a == 0, 1 - at_zero, result)
    is_undefined = ((a == 0) & ~(x > 0)) | ((a == math.inf) & (x == math.inf))
    return torch.where((a < 0) | (x < 0) | is_undefined, math.nan, result)


@decomposition("aten.igamma")
def igamma(self: Tensor, other: Tensor) -> Tensor:
    """P(a, x)."""
    a, x = float_operands(self, other)
    return _with_limits(a, x, _both(a, x)[0], at_zero=0.0)


@decomposition("aten.igammac")
def igammac(self: Tensor, other: Tensor) -> Tensor:
    """Q(a, x)."""
    a, x = float_operands(self, other)
    return _with_limits(a, x, _both(a, x)[1], at_zero=1.0)
