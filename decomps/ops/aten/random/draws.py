"""Uniform and normal samples, which every sampler builds on, and rejection without a loop."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from metas.checks import Size, opmath_dtype

aten = torch.ops.aten
FAILURE = 2.0**-24
"""The share of elements for which a bounded method may give up: one step of a float32 `rand`."""


def unit_uniform(like: Tensor, shape: Sequence[Size] | None = None) -> Tensor:
    """In [0, 1), with at least 24 bits."""
    dtype = opmath_dtype(like.dtype)
    return aten.rand.default(
        like.shape if shape is None else shape, dtype=dtype, device=like.device
    )


def unit_normal(like: Tensor, shape: Sequence[Size] | None = None) -> Tensor:
    return aten.randn.default(
        like.shape if shape is None else shape, dtype=like.dtype, device=like.device
    )


def proposal_shape(like: Tensor, rejection: float) -> list[Size]:
    """The shape of enough proposals for each element, if each fails with this chance at most."""
    return [math.ceil(math.log(FAILURE) / math.log(rejection)), *like.shape]


def first_accepted(proposals: Tensor, is_accepted: Tensor) -> Tensor:
    """The first accepted proposal along dimension 0; 0 where every proposal is rejected."""
    is_first = is_accepted & (is_accepted.to(proposals.dtype).cumsum(0) == 1)
    return torch.where(is_first, proposals, 0).sum(0)
