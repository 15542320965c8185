"""The complementary error function, and the inverses."""

import math

import torch
from torch import Tensor

from decomps.blocks.fits import fitted
from decomps.blocks.precision import as_float
from decomps.core.registry import decomposition
from metas.checks import NON_COMPLEX, SPECIAL_DTYPES


def _exp_of_square(x: Tensor, factor: float) -> Tensor:
    """exp(factor x^2). The leading bits of x are squared exactly, as exp magnifies a rounding."""
    reach, grid = (15, 2.0**8) if x.dtype == torch.float32 else (63, 2.0**20)
    x = x.clamp(-reach, reach)
    head = (x * grid).round() / grid
    main = (factor * head * head).exp()
    corrected = main + main * (factor * (x - head) * (x + head)).expm1()
    return torch.where(main == math.inf, main, corrected)


def positive_erfcx(x: Tensor) -> Tensor:
    return torch.where(x < 2, fitted("erfcx", x), fitted("erfcx_far", 1 / x) / x)


@decomposition("aten.special_erfcx", dtypes=SPECIAL_DTYPES)
def erfcx(self: Tensor) -> Tensor:
    """exp(x^2) erfc(x), with erfc(-x) = 2 - erfc(x)."""
    x = as_float(self)
    mirrored = positive_erfcx(x.abs())
    return torch.where(x < 0, 2 * _exp_of_square(x, 1) - mirrored, mirrored)


@decomposition("aten.erfc", dtypes=NON_COMPLEX)
def erfc(self: Tensor) -> Tensor:
    """1 - erf(x), or exp(-x^2) erfcx(x) where that would cancel."""
    x = as_float(self)
    return torch.where(x < 0.5, 1 - x.erf(), _exp_of_square(x, -1) * positive_erfcx(x))


@decomposition(
    "aten.special_log_ndtr", dtypes=SPECIAL_DTYPES, replaces="loses digits on both sides of 0"
)
def log_ndtr(self: Tensor) -> Tensor:
    """The logarithm of the tail exp(-x^2 / 2) erfcx(|x| / sqrt 2) / 2, or of 1 less the tail."""
    x = as_float(self)
    scaled = 0.5 * positive_erfcx(x.abs() * math.sqrt(0.5))
    upper = (-_exp_of_square(x, -0.5) * scaled).log1p()
    return torch.where(x < 0, scaled.log() - 0.5 * x * x, upper)


def _inverse(x: Tensor, gap: Tensor) -> Tensor:
    """erfinv(x) = x g(-log(1 - x^2)) (Giles, 2011), given gap = 1 - |x| without cancellation."""
    w = -torch.where(gap > 0.5, (-x * x).log1p(), (gap * (2 - gap)).log())
    ratio = torch.where(w < 6.25, fitted("erfinv", w), fitted("erfinv_tail", w.sqrt()))
    return x * torch.where(gap == 0, math.inf, ratio)


@decomposition("aten.erfinv", dtypes=NON_COMPLEX)
def erfinv(self: Tensor) -> Tensor:
    """Infinite at -1 and 1, and NaN beyond."""
    x = as_float(self)
    return _inverse(x, 1 - x.abs())


@decomposition("aten.special_ndtri", dtypes=SPECIAL_DTYPES)
def ndtri(self: Tensor) -> Tensor:
    """sqrt(2) erfinv(2 p - 1)."""
    p = as_float(self)
    return math.sqrt(2) * _inverse(2 * p - 1, 2 * torch.minimum(p, 1 - p))
