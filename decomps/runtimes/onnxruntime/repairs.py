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
    return op(x, dim, keepdim) - nan_or_zero(x).sum(dim, keepdim).abs()


def _scattered_extreme(
    op: OpOverload, x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, **options: Any
) -> Any:
    """The kernel skips NaN, and without `include_self` it starts from a finite number."""
    if not x.is_floating_point() or reduce not in ("amax", "amin"):
        return NotImplemented
    if not options.get("include_self", True):
        x = x.scatter(dim, index, -math.inf if reduce == "amax" else math.inf)
    marks = nan_or_zero(x).scatter_add(dim, index, nan_or_zero(src))
    return op(x, dim, index, src, reduce) - marks.abs()


def _max_pool(op: OpOverload, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The kernel starts from the lowest finite number. Doubled, that is minus infinity."""
    if not x.is_floating_point():
        return NotImplemented
    return 2 * repairs.max_pool(op, x * 0.5, *args, **kwargs)


def _max_pool_with_indices(op: OpOverload, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """As above. To get an index, minus infinity must also be larger than that start."""
    if not x.is_floating_point():
        return NotImplemented
    halves = (x * 0.5).clamp(min=0.75 * torch.finfo(x.dtype).min)
    values, indices = repairs.max_pool_with_indices(op, halves, *args, **kwargs)
    return 2 * values, indices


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
    **for_ops("pow.Tensor_Scalar", repairs.root),
    **for_ops("amax.default amin.default", _extreme),
    **for_ops("scatter_reduce.two", _scattered_extreme),
    **for_ops("clamp.default", _clamp),
    **for_ops("sign.default", repairs.sign),
    **for_ops("max_pool2d.default", _max_pool),
    **for_ops(
        "max_pool2d_with_indices.default max_pool3d_with_indices.default", _max_pool_with_indices
    ),
}
