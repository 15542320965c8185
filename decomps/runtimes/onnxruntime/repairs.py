"""Repairs for the kernels of ONNX Runtime."""

import math
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from decomps.runtimes import repairs
from decomps.runtimes.repairs import for_ops, nan_or_zero


def _extreme(op: OpOverload, x: Tensor, dim: Any = (), keepdim: bool = False) -> Any:
    """The kernel skips NaN, and a sum does not."""
    if not x.is_floating_point():
        return NotImplemented
    return op(x, dim, keepdim) - nan_or_zero(x).sum(dim, keepdim)


def _scattered_extreme(
    op: OpOverload, x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, **options: Any
) -> Any:
    if not x.is_floating_point() or reduce not in ("amax", "amin"):
        return NotImplemented
    start = nan_or_zero(x) if options.get("include_self", True) else torch.zeros_like(x)
    marks = start.scatter_add(dim, index, nan_or_zero(src))
    return op(x, dim, index, src, reduce, **options) - marks


def _clamp(op: OpOverload, x: Tensor, min: Any = None, max: Any = None) -> Any:
    """For a missing limit, the kernel takes the largest finite number."""
    if not x.is_floating_point() or not (min is None or max is None):
        return NotImplemented
    return op(x, -math.inf if min is None else min, math.inf if max is None else max)


def _any(_op: OpOverload, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The exporter takes a maximum, which is true for no elements."""
    if all(isinstance(size, int) for size in x.shape):
        return NotImplemented
    return x.float().sum(dim, keepdim) > 0


REPAIRS = {
    **for_ops("any.default any.dim", _any),
    **repairs.LONG_SUMS,
    **for_ops("amax.default amin.default", _extreme),
    **for_ops("scatter_reduce.two", _scattered_extreme),
    **for_ops("clamp.default", _clamp),
    **for_ops("sign.default", repairs.sign),
    **for_ops("max_pool2d.default", repairs.max_pool),
    **for_ops(
        "max_pool2d_with_indices.default max_pool3d_with_indices.default",
        repairs.max_pool_with_indices,
    ),
}
