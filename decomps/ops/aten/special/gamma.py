"""The logarithm of the gamma function, and its first derivative."""

import math

import torch
from torch import Tensor

from decomps.blocks.fits import fitted
from decomps.blocks.precision import as_float
from decomps.core.registry import decomposition
from metas.checks import NON_COMPLEX


def stirling_remainder(x: Tensor) -> Tensor:
    """lgamma(x) - (x - 1/2) log x + x - log(2 pi) / 2, for x >= 1.5."""
    return fitted("stirling", 1 / (x * x)) / x


def _reflected(x: Tensor, log: Tensor, mirrored: Tensor) -> Tensor:
    """For x = r - n < 0: -log|r| - log sinc(r) - lgamma(1 - x). `mirrored` is lgamma(-x).

    These terms cancel around the zeros. There |r| n! is exact, so n! moves into the first term.
    """
    n = (-x).round()
    r, z = x + n, n + 1
    last = 20 if x.dtype == torch.float32 else 32
    factorial = torch.ones_like(x)
    for k in range(2, last + 1):
        factorial = torch.where(n == k, float(math.factorial(k)), factorial)
    rise = (n + 0.5) * (-r / z).log1p() - r * ((z - r).log() - 1)
    rise = rise + (stirling_remainder(z - r) - stirling_remainder(z))
    smooth = fitted("log_sinc", r * r) + torch.where(n <= last, rise, log)
    result = -((r.abs() * factorial).log() + smooth) - torch.where(n <= last, 0, mirrored)
    return torch.where(r == 0, math.inf, result)


@decomposition("aten.lgamma", dtypes=NON_COMPLEX)
def lgamma(self: Tensor) -> Tensor:
    """Stirling's formula, reflected for x < 0; fitted polynomials near the zeros."""
    x = as_float(self)
    size = x.abs()
    log = size.log()
    far = (size - 0.5) * (log - 1) + (stirling_remainder(size) + (math.log(2 * math.pi) - 1) / 2)
    small = fitted("lgamma1p", torch.where(x < 0.5, x, x - 1)) - torch.where(x < 0.5, log, 0)
    result = torch.where(x < -0.5, _reflected(x, log, far), torch.where(x < 1.5, small, far))
    return torch.where(size == math.inf, size, fitted("lgamma", x, elsewhere=result))


@decomposition("aten.digamma", dtypes=NON_COMPLEX)
def digamma(self: Tensor) -> Tensor:
    """psi(x) = psi(x + 1) - 1 / x = psi(1 - x) - pi cot(pi x). NaN at the negative poles."""
    x = as_float(self)
    is_negative, r = x < 0, x - x.round()
    y = torch.where(is_negative, 1 - x, torch.where(x < 1, x + 1, x))
    inverse = 1 / y
    is_far = y >= 3
    main = torch.where(is_far, y.log(), fitted("digamma", y))
    rest = torch.where(is_far, inverse * (0.5 + inverse * fitted("digamma_far", inverse**2)), 0)
    # Near the zeros for x < 0, the main term and the pole cancel exactly, so they meet first.
    is_midway = r.abs() > 0.4
    midway = math.pi * (math.pi * (0.5 * r.sign() - r)).tan()
    pole = torch.where(is_negative, torch.where(is_midway, midway, 1 / r), 0)
    pole = torch.where(~is_negative & (x < 1), 1 / x, pole)
    rest = torch.where(is_negative & ~is_midway, rest + r * fitted("cotangent", r * r), rest)
    return torch.where(is_negative & (r == 0), math.nan, (main - pole) - rest)
