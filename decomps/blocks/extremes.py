"""Maxima along a dimension whose size may be 0 when the graph runs, which `amax` refuses."""

import math

from torch import Tensor

from decomps.blocks.indexing import pad
from metas.checks import guard_or_false


def never_empty(values: Tensor, dim: int, fill: float) -> Tensor:
    """`values`, with one `fill` appended along `dim` unless `dim` is known not to be empty."""
    is_safe = values.ndim == 0 or guard_or_false(values.shape[dim] > 0)
    return values if is_safe else pad(values, dim, 0, 1, fill)


def safe_amax(values: Tensor, dim: int) -> Tensor:
    return never_empty(values, dim, -math.inf).amax(dim, keepdim=True)
