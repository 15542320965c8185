"""Repairs for the kernels of ONNX Runtime."""

import ctypes
import math
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from decomps.runtimes import repairs
from decomps.runtimes.long_sums import long_sums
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


def _float32(number: float) -> float:
    return ctypes.c_float(number).value


def _full(op: OpOverload, first: Any, value: Any, **options: Any) -> Any:
    """The exporter rounds the value to float32, so a float64 is built from parts that survive."""
    dtype = options.get("dtype") or getattr(first, "dtype", None)
    is_double = dtype == torch.float64 and type(value) in (int, float)
    if not is_double or not abs(_float32(value) - value) > 0:
        return NotImplemented
    device = options.get("device") or getattr(first, "device", None)
    total, (rest, exponent) = torch.zeros((), dtype=dtype, device=device), math.frexp(value)
    while rest:
        total, rest = total + _float32(rest), rest - _float32(rest)
    while step := max(-100, min(exponent, 100)):
        total, exponent = total * 2.0**step, exponent - step
    return total.expand(getattr(first, "shape", first)).clone()


REPAIRS = {
    **for_ops("full.default full_like.default fill.Scalar", _full),
    # Beside a vector, the kernel ignores a transposition that was fused into it.
    **for_ops("matmul.default", repairs.vectors_as_matrices),
    **for_ops("any.default any.dim", _any),
    **long_sums(1 << 16),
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
