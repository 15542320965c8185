"""Drawing tensors: ordinary values, and those on which kernels go wrong."""

import math
import random
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

Kind = Literal["ordinary", "special", "extreme", "offset"]
_SPECIAL = (math.nan, math.inf, -math.inf)
_EXTREME = (1e-12, 1e-6, 15.0, 30.0, 80.0, 1000.0, 1e4, 1e9)


def seeded(rng: random.Random) -> torch.Generator:
    return torch.Generator().manual_seed(rng.getrandbits(32))


def _sprinkled(values: Tensor, others: Sequence[float], generator: torch.Generator) -> Tensor:
    """A sixth of the elements are replaced, but so few in a long row that some results survive."""
    choices = torch.randint(len(others), values.shape, generator=generator)
    share = min(1 / 6, 20 / max(values.numel(), 1))
    is_replaced = torch.rand(values.shape, generator=generator) < share
    return torch.where(is_replaced, values.new_tensor(others)[choices], values)


def draw(shape: Sequence[int], dtype: torch.dtype, kind: Kind, rng: random.Random) -> Tensor:
    """Ordinary values lie around zero, with ties and exact zeros among them."""
    generator = seeded(rng)
    values = 2 * torch.randn(shape, generator=generator, dtype=torch.float64)
    if dtype == torch.bool:
        return values > 0
    if not dtype.is_floating_point:
        whole = (2 * values).round().long()
        if kind == "extreme":
            largest = torch.iinfo(dtype).max // 3  # more digits than a float of that width has
            others = largest, -largest if dtype.is_signed else 3 * largest, largest - 1
            whole = _sprinkled(whole, others, generator)
        return (whole if dtype.is_signed else whole.abs()).to(dtype)
    values = torch.where(torch.rand(shape, generator=generator) < 0.2, values.round() + 0, values)
    if kind == "special":
        values = _sprinkled(values, _SPECIAL, generator)
    elif kind == "extreme":
        fitting = [each for each in _EXTREME if each < torch.finfo(dtype).max ** 0.5]
        values = _sprinkled(values, [*fitting, *(-each for each in fitting)], generator)
    elif kind == "offset":
        values += 1000 if dtype.itemsize > 2 else 8
    return values.to(dtype)
