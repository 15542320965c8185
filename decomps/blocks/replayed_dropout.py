"""Dropout whose mask the backward op regenerates from a key, as CUDA's fused kernels do.

The mask is not the kernel's. So an op and its backward must both be lowered, or neither.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch._ops import OpOverload

from decomps.blocks import generator
from decomps.core.diagnostics import Declined
from decomps.core.entry import current_options
from metas.checks import Size
from metas.compat import tracing


def decline_if_kept(partner: OpOverload) -> None:
    table = tracing.active_table()
    if partner in current_options().kept or (table and partner not in table):
        raise Declined(f"{partner} stays, and its dropout would take another mask")


def random_integers(count: int, bits: int, like: Tensor) -> Tensor:
    """Uniform integers, of at most the 24 bits that float32 holds."""
    return (torch.rand(count, dtype=torch.float32, device=like.device) * 2**bits).long()


def scaled_mask(
    key: Tensor, shape: Sequence[Size], p: float, like: Tensor, salt: int = 0
) -> Tensor:
    """0 with probability `p`, else 1 / (1 - p). `key` holds two integers."""
    salts = (0x2545F491 + 2 * 7919 * salt, salt)
    words = generator.random_words(generator.round_keys(key.int()), salts, shape)
    kept = like.new_full((), 1 / (1 - p) if p < 1 else 0)
    return torch.where(generator.falls_below(words, p), 0, kept)
