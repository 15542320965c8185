"""Tensors made from numbers."""

import torch
from torch import Tensor

from decomps.blocks.indexing import arange
from metas.checks import Size, guard_or_false


def evenly_spaced(start: Tensor, end: Tensor, steps: Size) -> Tensor:
    """Each half is measured from its own end, so that both ends are exact."""
    if guard_or_false(steps == 1):
        return start[None]
    i, step = arange(steps, start), (end - start) / (steps - 1)
    return torch.where(i < steps // 2, start + step * i, end - step * (steps - 1 - i))
