"""The gamma and Dirichlet samplers."""

import torch
from torch import Tensor

from decomps.blocks.extremes import safe_amax
from decomps.blocks.logarithms import log1p_excess
from decomps.blocks.precision import upcast
from decomps.core.registry import decomposition
from decomps.ops.aten.random.draws import first_accepted, proposal_shape, unit_normal, unit_uniform
from metas.checks import FULL_FLOATS, HALVES

REJECTION = 0.05
"""A bound on the rejection rate, which is highest at a concentration of 1: 4.8%."""


def _gamma(concentration: Tensor) -> tuple[Tensor, Tensor]:
    """g and e, such that g exp(e) is the draw. Kept apart, they cannot underflow.

    Marsaglia and Tsang (2000) propose d (1 + w)^3 with d = a - 1/3 and w = z / sqrt(9 d). For a < 1
    that gives a draw for a + 1, which is then multiplied by u^(1 / a).
    """
    is_small = concentration < 1
    d = torch.where(is_small, concentration + 2 / 3, concentration - 1 / 3)
    rounds = proposal_shape(d, REJECTION)
    z = unit_normal(d, rounds)
    w = z / (3 * d.sqrt())
    # Their bound z^2 / 2 + d (1 - v + log v), less the terms that cancel.
    bound = z * z * (log1p_excess(w, w.log1p()) / -6 - w / 9)
    w = first_accepted(w, (w > -1) & ((1 - unit_uniform(d, rounds)).log() <= bound))
    root = 1 + w
    draw = torch.where(w > -0.125, d + d * w * (3 + w * (3 + w)), d * root * root * root)
    return draw, torch.where(is_small, (1 - unit_uniform(d)).log() / concentration, 0)


@decomposition("aten._standard_gamma", dtypes=FULL_FLOATS, cuda_dtypes=HALVES, upcast=False)
def standard_gamma(self: Tensor, generator: None = None) -> Tensor:
    """By rejection. As in the kernel, 0 and NaN become the smallest normal number."""
    draw, exponent = _gamma(upcast(self))
    draw, tiny = draw * exponent.exp(), torch.finfo(self.dtype).tiny
    return torch.where(draw > tiny, draw, tiny)


@decomposition("aten._sample_dirichlet", dtypes=FULL_FLOATS, cuda_dtypes=HALVES, upcast=False)
def sample_dirichlet(self: Tensor, generator: None = None) -> Tensor:
    """Gamma draws over their sum along the last dimension, kept strictly between 0 and 1."""
    limits = torch.finfo(self.dtype)
    draw, exponent = _gamma(upcast(self))
    lowest = torch.finfo(exponent.dtype).min
    exponent = torch.where(self > 0, exponent, lowest).clamp(min=lowest)
    draw = torch.where(self > 0, draw, 1) * (exponent - safe_amax(exponent, -1)).exp()
    return (draw / draw.sum(-1, keepdim=True)).clamp(limits.tiny, 1 - limits.eps / 2)
