"""The older fused dropout, whose mask holds bytes."""

import torch
from torch import Tensor

from decomps.core.registry import decomposition


@decomposition("aten._fused_dropout")
def fused_dropout(self: Tensor, p: float, generator: None = None) -> tuple[Tensor, Tensor]:
    """Here `p` is the share that is kept."""
    mask = torch.rand_like(self) < p
    return self * mask / p, mask


@decomposition("aten._masked_scale")
def masked_scale(self: Tensor, mask: Tensor, scale: float) -> Tensor:
    """self mask scale."""
    return self * mask * scale
