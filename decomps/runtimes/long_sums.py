"""Repairs for kernels that add one float32 after another, until each is lost in the rounding."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from decomps.blocks.indexing import pad
from decomps.runtimes.repairs import Repair, for_ops
from metas.checks import upper_bound
from metas.ops.aten.reduction import reduced_dims
from metas.schemas import bind

_BLOCK, _MOST_IN_ALL = 256, 1 << 16


def _in_blocks(x: Tensor, dim: int, block: int) -> Tensor:
    """`dim` becomes two, of which the second has the size `block`. Zeros fill the rest."""
    size = x.shape[dim]
    # The tracer would fix a dynamic count that may be 1.
    count = -(-size // block) if isinstance(size, int) else size // block + 2
    if not isinstance(size, int) or size % block:
        x = pad(x, dim, 0, count * block - size)
    return x.unflatten(dim, (count, block))


def _cumsum_in_blocks(x: Tensor, dim: int, blocks: Sequence[int]) -> Tensor:
    if not blocks:
        return x.cumsum(dim)
    within = _in_blocks(x, dim, blocks[0]).cumsum(dim + 1)
    totals = _cumsum_in_blocks(within.narrow(dim + 1, blocks[0] - 1, 1), dim, blocks[1:])
    sums = within + pad(totals, dim, 1, 0).narrow(dim, 0, within.shape[dim])
    return sums.flatten(dim, dim + 1).narrow(dim, 0, x.shape[dim])


@dataclasses.dataclass(frozen=True)
class _LongSums:
    longest: int

    def blocks(self, size: Any) -> list[int]:
        """How many elements to add up at a time, how many of those sums, and so on."""
        if (bound := upper_bound(size)) is None:
            return [32, 32]  # the row may as well be short, so these need little padding
        blocks: list[int] = []
        while bound > (4 * _BLOCK if blocks else self.longest):
            blocks, bound = [*blocks, _BLOCK], bound // _BLOCK
        return blocks

    def is_long(self, x: Tensor, dims: Iterable[int]) -> bool:
        if x.dtype != torch.float32 or not x.ndim:
            return False
        bounds: Any = [upper_bound(x.shape[dim]) for dim in dims]
        if None in bounds:
            return True
        return max(bounds) > self.longest or math.prod(bounds) > _MOST_IN_ALL

    def sum(self, _: OpOverload, x: Tensor, dim: Any, keepdim: bool = False, **_dtype: Any) -> Any:
        if not self.is_long(x, dims := reduced_dims(x, dim)):
            return NotImplemented
        total = x
        for d in sorted(dims, reverse=True):
            for block in self.blocks(x.shape[d]):
                total = _in_blocks(total, d, block).sum(d + 1)
            total = total.sum(d, keepdim)
        return total

    def mean(
        self, _: OpOverload, x: Tensor, dim: Any = None, keepdim: bool = False, **_dtype: Any
    ) -> Any:
        if not self.is_long(x, dims := reduced_dims(x, dim)):
            return NotImplemented
        return x.sum(dims, keepdim) / math.prod(x.shape[d] for d in dims)

    def variance(self, op: OpOverload, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        named = bind(op, (x, *args), kwargs)
        if not self.is_long(x, dims := reduced_dims(x, named["dim"])):
            return NotImplemented
        correction = named.get("correction", named.get("unbiased"))
        count = math.prod(x.shape[d] for d in dims) - (1 if correction is None else correction)
        return (x - x.mean(dims, keepdim=True)).square().sum(dims, named["keepdim"]) / count

    def cumsum(self, _: OpOverload, x: Tensor, dim: int, **_dtype: Any) -> Any:
        if not self.is_long(x, [dim]):
            return NotImplemented
        return _cumsum_in_blocks(x, dim, self.blocks(x.shape[dim]))


def long_sums(longest: int) -> dict[OpOverload, Repair]:
    """They add up a row in blocks if it may have more than `longest` elements."""
    sums = _LongSums(longest)
    return {
        **for_ops("sum.dim_IntList", sums.sum),
        **for_ops("mean.dim mean.default", sums.mean),
        **for_ops("var.correction var.dim", sums.variance),
        **for_ops("cumsum.default", sums.cumsum),
    }
