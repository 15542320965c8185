"""Backward passes that are the same in every run."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.core.tensors import tensors_in


def cotangents_for(roots: Sequence[Tensor]) -> list[Tensor]:
    """Fixed, irregular and of both signs. Exact in 16 bits, so every dtype gets the same."""
    noise = torch.Generator().manual_seed(1)

    def draw(root: Tensor) -> Tensor:
        if type(root) not in (Tensor, torch.nn.Parameter):  # a DTensor, say, needs its like
            return torch.full_like(root.detach(), 0.75)
        real = (torch.randint(-16, 16, root.shape, generator=noise) + 0.5) / 8
        return real.to(root.device, root.dtype) * (1 + 0.5j if root.is_complex() else 1)

    return [draw(root) for root in roots]


def gradients(outputs: Any, leaves: Sequence[Tensor]) -> list[Tensor | None]:
    roots = [t for t in tensors_in(outputs) if t.requires_grad]
    if not roots or not leaves:
        return [None] * len(leaves)
    with torch.utils._python_dispatch._disable_current_modes():
        cotangents = cotangents_for(roots)
    return list(torch.autograd.grad(roots, leaves, cotangents, allow_unused=True))
