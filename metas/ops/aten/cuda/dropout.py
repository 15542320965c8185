"""The older fused dropout, whose mask holds bytes."""

from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from metas import checks
from metas.registry import meta


@meta("aten._fused_dropout", replaces="accepts integers, and a p that is no probability")
def fused_dropout(self: Tensor, p: float, *_: Any) -> tuple[Tensor, Tensor]:
    checks.kernel_dtype("self", self)
    checks.require(0 < p <= 1, "p, the share that is kept, must be in (0, 1], got {}", p)
    return torch.empty_like(self), torch.empty_like(self, dtype=torch.uint8)


@meta("aten._masked_scale", replaces="accepts any mask")
def masked_scale(self: Tensor, mask: Tensor, scale: float) -> Tensor:
    checks.kernel_dtype("self", self)
    checks.dtype("mask", mask, (torch.uint8,))
    checks.expands_to("mask", mask, self.shape)
    return torch.empty_like(self, memory_format=suggest_memory_format(self))
