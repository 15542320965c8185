"""The gradients behind `rsample`: how a draw x moves with a concentration, -(dF/da) / (dF/dx).

The kernels approximate this, by the expansions and fits of Jankowiak and Obermeyer, "Pathwise
derivatives beyond the reparameterization trick" (2018). These are the same approximations in the
same regions, rearranged so that they need no float64. docs/measurements.md gives their errors.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.indexing import arange, trailing
from decomps.blocks.logarithms import log1p_excess
from decomps.core.registry import decomposition
from metas.checks import FULL_FLOATS, HALVES

_GAMMA_FIT = (
    (
        (0.16009398, -0.094634809, 0.025146376, -0.0030648343),
        (0.53487893, 0.1298071, 0.065735949, -0.0015649758),
        (0.040121004, -0.0065914022, -0.0026286047, -0.0013441777),
    ),
    (
        (1, 0.32668115, 0.10406089, 0.0014179084),
        (0.16639465, 0.020070113, -0.0035938915, -0.00058392623),
        (0.017050642, -0.0021309326, 0.00085092367, -1.5247877e-07),
    ),
)
_BETA_FIT = (
    (
        (
            (1.003668233, -0.01061107488, -0.0657888334, 0.01201642863),
            (0.6336835991, -0.3557432599, 0.05486251648, -0.001465281033),
            (-0.03276231906, 0.004474107445, 0.002429354597, -0.0001557569013),
        ),
        (
            (0.221950385, -0.3187676331, 0.01799915743, 0.01074823814),
            (-0.2951249643, 0.06219954479, 0.01535556598, 0.001550077057),
            (0.02155310298, 0.004170831599, 0.001292462449, 6.976601077e-05),
        ),
        (
            (-0.05980841433, 0.008441916499, 0.01085618172, 0.002319392565),
            (0.02911413504, 0.01400243777, -0.002721828457, 0.000751041181),
            (0.005900514878, -0.001936558688, -9.495446725e-06, 5.385558597e-05),
        ),
    ),
    (
        (
            (1, -0.02924021934, -0.04438342661, 0.007285809825),
            (0.6357567472, -0.3473456711, 0.05454656494, -0.002407477521),
            (-0.03301322327, 0.004845219414, 0.00231480583, -0.0002307248149),
        ),
        (
            (0.5925320577, -0.1757678135, 0.01505928619, 0.000564515273),
            (0.1014815858, -0.06589186703, 0.01272886114, -0.0007316646956),
            (-0.007258481865, 0.001096195486, 0.0003934994223, -4.12701925e-05),
        ),
        (
            (0.06469649321, -0.0236701437, 0.002902096474, -5.896963079e-05),
            (0.001925008108, -0.002869809258, 0.0008000589141, -6.063713228e-05),
            (-0.0003477407336, 6.959756487e-05, 1.097287507e-05, -1.650964693e-06),
        ),
    ),
)
# B_2k / 2k, of the asymptotic series of the digamma function.
_BERNOULLI = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760)
# The nodes and weights of Gauss-Laguerre quadrature.
_LAGUERRE = (
    (0.170279632305, 0.369188589342),
    (0.903701776799, 0.418786780814),
    (2.25108662987, 0.175794986637),
    (4.26670017029, 0.0333434922612),
    (7.04590540239, 0.00279453623523),
    (10.7585160102, 9.07650877336e-05),
    (15.7406786413, 8.48574671627e-07),
    (22.8631317369, 1.04800117487e-09),
)
# The kernels hold the borders of their regions in float32.
_TENTHS = {8: 0.800000011920929, 9: 0.8999999761581421, 11: 1.100000023841858}


def _polynomial(coefficients: Any, variables: Sequence[Tensor]) -> Any:
    """The coefficients are nested once for each variable, from the constant term up."""
    if not variables:
        return coefficients
    *lower, total = (_polynomial(inner, variables[1:]) for inner in coefficients)
    for term in reversed(lower):
        total = variables[0] * total + term
    return total


def _rational(fit: Any, *variables: Tensor) -> Tensor:
    return _polynomial(fit[0], variables) / _polynomial(fit[1], variables)


def _stirling(a: Tensor) -> Tensor:
    inverse = 1 / (12 * a)
    return 1 + inverse * (1 + 0.5 * inverse)


def _saddle_point(
    relative: Tensor, log: Tensor, own_excess: Tensor, excess: Tensor, drift: Tensor, score: Tensor
) -> Tensor:
    """L + (1 + drift - L (1 + excess)^-1.5) / score, where L = log(1 + relative) / relative.

    The ones cancel near the mean, so they are taken out beforehand.
    """
    root = (1 + excess).clamp(min=torch.finfo(excess.dtype).eps).sqrt()
    fall = excess * (1 + root * (1 + root)) / ((1 + root) * root * root * root)
    is_near = relative.abs() < 0.5
    shortfall = torch.where(is_near, 0.5 * relative * (1 + own_excess), 1 - log / relative)
    slope = torch.where(is_near, 1 - shortfall, log / relative)
    return slope + (drift + shortfall + slope * fall) / score


def _gamma_near_zero(a: Tensor, x: Tensor) -> Tensor:
    """Six terms of the power series of F, differentiated."""
    factor = (a + 1).digamma() - x.log()
    total = torch.zeros_like(x)
    for i in range(5, 0, -1):
        total = x / -i * (total + (factor - i / (a * (a + i))) / (a + i))
    return x * x.exp() * (factor / a + total)


@decomposition("aten._standard_gamma_grad", dtypes=FULL_FLOATS, cuda_dtypes=HALVES)
def standard_gamma_grad(self: Tensor, output: Tensor) -> Tensor:
    """A series for x < 0.8, a saddle point for a > 8, and else a rational fit. 0 at x = 0."""
    a, x = torch.broadcast_tensors(self, output)
    ratio, relative = x / a, (x - a) / a
    log = ratio.log()
    excess = log1p_excess(relative, log)
    score = a * relative * relative
    flank = ratio * _saddle_point(relative, log, excess, excess, relative / 2, score)
    peak = _polynomial(((1440, 3600, -720), (107, 318, -65)), (1 / a, ratio)) / 4320
    is_at_peak = (_TENTHS[9] * a <= x) & (x <= _TENTHS[11] * a)
    large = _stirling(a) * torch.where(is_at_peak, peak, flank)
    beyond = torch.where(a > 8, large, _rational(_GAMMA_FIT, log, a.log()).exp())
    series = _gamma_near_zero(a, x)
    return torch.where(x < _TENTHS[8], torch.where(series.isnan(), 0, series), beyond)


def _digamma_rise(start: Tensor, gap: Tensor) -> Tensor:
    """digamma(start + gap) - digamma(start), with all its digits however small the gap."""
    steps, terms = (4, 4) if start.dtype == torch.float32 else (12, 6)
    low = start + trailing(arange(steps, start).to(start.dtype), start.ndim + 1)
    v, w = 1 / (start + steps), 1 / (start + steps + gap)
    v2, w2, value = v * v, w * w, torch.zeros_like(v)
    slope = value  # the divided difference of the series, between v^2 and w^2
    for coefficient in reversed(_BERNOULLI[:terms]):
        value = value * v2 + coefficient
        slope = slope * w2 + value
    far = v * w * (0.5 + (v + w) * slope)
    return (gap * v).log1p() + gap * ((1 / (low * (low + gap))).sum(0) + far)


def _beta_near_zero(x: Tensor, a: Tensor, b: Tensor, factor: Tensor) -> Tensor:
    """Eleven terms of the power series of F, differentiated. `factor` is that of the first."""
    total = torch.zeros_like(x)
    for i in range(10, 0, -1):
        shifted = a + i
        total = (i - b) * x / i * (total + (factor - i / (a * shifted)) / shifted)
    return x * (-b * (-x).log1p()).exp() * (factor / a + total)


def _beta_near_one(x: Tensor, a: Tensor, b: Tensor, rise: Tensor) -> Tensor:
    """Nine terms of the series of 1 - F in powers of 1 - x, differentiated."""
    term, slope, total = torch.ones_like(x), torch.zeros_like(x), rise / b
    for i in range(1, 9):
        step, shifted = (x - 1) / i, a - i
        term, slope = step * term * shifted, step * (slope * shifted + term)
        total = total + (slope + rise * term) / (b + i)
    return x.pow(1 - a) * total


def _beta_large(x: Tensor, a: Tensor, b: Tensor, total: Tensor) -> Tensor:
    """A saddle point, and a polynomial within a tenth of a standard deviation of the mean."""
    y, m, n = 1 - x, a / total, b / total
    deviation = x * n - y * m
    up, down, log = deviation / m, -deviation / n, (x / m).log()
    own = log1p_excess(up, log)
    excess = n * own + m * log1p_excess(down, (y / n).log())
    score = -total * up * down
    flank = x / a * _saddle_point(up, log, own, excess, down + up / 2, score)
    flank = flank * _stirling(a) * _stirling(b) / _stirling(total)
    odds = b / a
    peak = odds * (47 * x * odds + 43 + x * (320 + 540 * b)) + (177 + 540 * b - 270 * x)
    peak = peak + (y * (1620 * b + 455 + (1080 * b - 88) / odds) - 2) / odds
    peak = peak / total * (12 + 1 / a) * (12 * n + 1 / total) / (12960 * y * (1 + 12 * total))
    return torch.where(score * (1 + 1 / total) <= 0.01, peak, flank)


def _beta_lopsided(x: Tensor, a: Tensor, b: Tensor, rise: Tensor) -> Tensor:
    """The integral of the upper tail itself, in s with 1 - t = (1 - x) exp(-s / b)."""
    total, rest, power = torch.zeros_like(x), x - 1, a - 1
    for s, weight in _LAGUERRE:
        t = x + rest * (-s / b).expm1()
        total = total + weight * (t.log() + rise) * (t / x).pow(power)
    return total / b


@decomposition("aten._dirichlet_grad", dtypes=FULL_FLOATS)
def dirichlet_grad(x: Tensor, alpha: Tensor, total: Tensor) -> Tensor:
    """For x from Beta(a, b) with b = total - a, and divided by 1 - x.

    A series near either end, a saddle point for a, b > 6, and else a rational fit. Where a series
    is NaN, the result is 0. The kernel's fit fails for b > 1000, so quadrature takes its place.
    """
    x, a, total = torch.broadcast_tensors(x, alpha, total)
    b, log = total - a, x.log()
    later_rise = _digamma_rise(a + 1, b)
    rise = later_rise + b / total / a
    scale = a.log() - log
    fit = _rational(_BETA_FIT, log, scale, total.log() - scale) * x * rise / b
    fit = torch.where(b > 1000, _beta_lopsided(x, a, b, rise), fit)
    inside = torch.where((a > 6) & (b > 6), _beta_large(x, a, b, total), fit)
    border = total * x * (1 - x)
    is_low, is_high = (x <= 0.5) & (border < 2.5), (x >= 0.5) & (border < 0.75)
    low = _beta_near_zero(x, a, b, 1 / total - later_rise - log)
    series = torch.where(is_low, low, _beta_near_one(x, a, b, rise))
    return torch.where(is_low | is_high, torch.where(series.isnan(), 0, series), inside)
