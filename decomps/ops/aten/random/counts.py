"""The Poisson and binomial samplers.

Both use the same two methods, as the Poisson distribution is the binomial's limit for p -> 0.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from decomps.blocks.data_dependent import raise_if_any
from decomps.blocks.fits import fitted
from decomps.blocks.indexing import arange, trailing
from decomps.blocks.logarithms import log1p_excess
from decomps.core.registry import decomposition
from decomps.ops.aten.random.draws import first_accepted, proposal_shape, unit_uniform
from metas.checks import FLOATS, FULL_FLOATS, HALVES

LARGE_MEAN = 10
"""Rejection sampling is valid from this mean up."""
MAX_BY_INVERSION = 32
"""A smaller mean gives a larger count less than once in 10^8 draws."""
REJECTION = 0.3
"""A bound on the rejection rate, which is highest for 20 fair coins: 29.1%."""


def _by_inversion(mean: Tensor, odds: Callable[[Tensor], Tensor]) -> Tensor:
    """The number of k >= 1 with u < P(X >= k). `odds(k)` is k P(k) / P(k - 1).

    The sums start from the tail and u has 48 bits, so that a rare event keeps its probability.
    """
    k = trailing(arange(MAX_BY_INVERSION, mean).to(mean.dtype) + 1, mean.ndim + 1)
    tails = (odds(k) / k).log().cumsum(0).exp().flip(0).cumsum(0)
    u = ((unit_uniform(mean) * 2.0**24).floor() + unit_uniform(mean)) * 2.0**-24
    return (u * (1 + tails[-1]) < tails).to(mean.dtype).sum(0)


def _log_poisson(mean: Tensor, deviation: Tensor) -> Tensor:
    """log(mean^k / k!) at k = mean + deviation, up to a term in the mean alone.

    Stirling's formula is written around the mean, so that no large terms cancel (Loader, 2000).
    """
    lead = deviation + 1
    count = mean + lead
    relative, log = -lead / count, (mean / count).log()
    deviance = -lead * relative * (1 + log1p_excess(relative, log))
    return -0.5 * (deviance + log) - fitted("stirling", 1 / (count * count)) / count


def _by_rejection(mean: Tensor, probability: Tensor | float, trials: Tensor | None) -> Tensor:
    """Hörmann's transformed rejection (BTRS, 1993), for a probability of at most 1/2.

    Counts are measured from the mode, so they stay exact where the dtype cannot hold the mean + 1.
    """
    spread = (mean * (1 - probability)).sqrt()
    b = 1.15 + 2.53 * spread
    a = 0.0248 * b + (0.01 * probability - 0.0873)
    mode = (mean + probability).floor()
    rounds = proposal_shape(mean, REJECTION)
    u = unit_uniform(mean, rounds) - 0.5
    edge = 0.5 - u.abs()
    steps = ((2 * a / edge + b) * u + (mean - mode + 0.5)).floor()
    deviation = torch.cat([torch.zeros_like(mean)[None], steps]) + (mode - mean)
    log_mass, is_possible = _log_poisson(mean, deviation), steps >= -mode
    if trials is not None:  # a binomial mass is that of the successes times that of the failures
        log_mass = log_mass + _log_poisson(trials - mean, -deviation)
        is_possible = is_possible & (steps <= trials - mode)
    hat = (2.83 + 5.1 / b) * spread / (a / (edge * edge) + b)
    is_below = ((1 - unit_uniform(mean, rounds)) * hat).log() <= log_mass[1:] - log_mass[:1]
    return mode + first_accepted(steps, is_possible & is_below & (edge > 0))


@decomposition("aten.poisson", dtypes=FLOATS)
def poisson(self: Tensor, generator: None = None) -> Tensor:
    """By inversion for a rate below 10, and else by rejection."""
    raise_if_any(~(self >= 0), "the rate must not be negative or NaN")
    few = _by_inversion(self, lambda _: self)
    return torch.where(self < LARGE_MEAN, few, _by_rejection(self, 0.0, None))


@decomposition("aten.binomial", dtypes=FULL_FLOATS, cuda_dtypes=HALVES)
def binomial(count: Tensor, prob: Tensor, generator: None = None) -> Tensor:
    """As `poisson`, for the rarer outcome. As in the kernel, `prob` is clamped to [0, 1]."""
    count, prob = torch.broadcast_tensors(count, prob)
    trials, probability = count.floor(), torch.minimum(prob, 1 - prob).clamp(min=0)
    mean, odds = trials * probability, probability / (1 - probability)
    few = _by_inversion(mean, lambda k: (trials - (k - 1)).clamp(min=0) * odds)
    rarer = torch.where(mean < LARGE_MEAN, few, _by_rejection(mean, probability, trials))
    drawn = torch.where(prob > 0.5, count - rarer, rarer)
    return torch.where((count <= 0) | (prob <= 0), 0, torch.where(prob >= 1, count, drawn))
