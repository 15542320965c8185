"""Repairs for faults that the kernels of several runtimes have.

A repair takes the op and its arguments, and gives eager's result. It may call the op itself.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from decomps.core import context
from decomps.core.traits import call_with, is_empty
from metas import schemas
from metas.schemas import bind as bind

aten = torch.ops.aten
NORMS = """layer_norm.default native_layer_norm.default group_norm.default
    native_group_norm.default _native_batch_norm_legit.no_stats"""
Repair = Callable[..., Any]
"""It returns NotImplemented for a call that needs none."""


def for_ops(names: str, repair: Repair) -> dict[OpOverload, Repair]:
    return {op: repair for name in names.split() for op in schemas.overloads(name)}


def is_repairing(op: OpOverload) -> bool:
    """Whether the present call comes from the repair of `op`."""
    return op in context.current().repairing


def nan_or_zero(x: Tensor) -> Tensor:
    """Subtracting this restores NaN, with no tensor of bool, which most runtimes are slow with."""
    return x.clamp(0.0, 0.0)


def sign(op: OpOverload, x: Tensor) -> Any:
    """In torch, the sign of NaN is 0."""
    return op(torch.where(x.isnan(), 0, x)) if x.is_floating_point() else NotImplemented


def root(_op: OpOverload, x: Tensor, exponent: Any) -> Any:
    """In torch, a power of 1/2 is a square root, which is NaN for minus infinity."""
    if isinstance(exponent, float) and abs(exponent) == 0.5 and x.dtype != torch.float16:
        return x.sqrt() if exponent > 0 else x.rsqrt()
    return NotImplemented


def max_pool(op: OpOverload, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """For a kernel that skips NaN. The mean of a window does not."""
    if not x.is_floating_point():
        return NotImplemented
    named, pooled = bind(op, (x, *args), kwargs), op(x, *args, **kwargs)
    if max(named["dilation"]) > 1:
        return torch.where(op(x.isnan().to(x.dtype), *args, **kwargs) > 0, torch.nan, pooled)
    window = [named[name] for name in ("kernel_size", "stride", "padding", "ceil_mode")]
    marks = aten.avg_pool2d(nan_or_zero(x), *window, False)
    return pooled - marks * 0.0  # a mean that is clamped may have turned NaN into an infinity


def max_pool_with_indices(op: OpOverload, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """For a kernel that skips NaN. In torch, the last NaN of a window wins."""
    if not x.is_floating_point():
        return NotImplemented
    extents = x.shape[-(3 if "3d" in op._opname else 2) :]
    places = torch.arange(1, math.prod(extents) + 1).float().view(extents)
    last, _ = op(x.isnan().float() * places, *args, **kwargs)
    values, indices = op(x, *args, **kwargs)
    return torch.where(last > 0, torch.nan, values), torch.where(last > 0, last.long() - 1, indices)


def vectors_as_matrices(_op: OpOverload, x: Tensor, other: Tensor) -> Any:
    """For a `matmul` that is wrong, or fails, where an operand is a vector."""
    if min(x.ndim, other.ndim) > 1:
        return NotImplemented
    product = torch.atleast_2d(x) @ (other[:, None] if other.ndim == 1 else other)
    product = product.squeeze(-2) if x.ndim == 1 else product
    return product.squeeze(-1) if other.ndim == 1 else product


def centred_norm(op: OpOverload, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """For a kernel that loses digits far from zero, as E[x²] - E[x]² or a plain sum does."""
    named, rows = bind(op, (x, *args), kwargs), x
    if "normalized_shape" in named:
        dims: Iterable[int] = range(-len(named["normalized_shape"]), 0)
    elif groups := named.get("num_groups", named.get("group")):
        rows, dims = x.reshape(x.shape[0], groups, -1), [2]
    else:
        dims = [0, *range(2, x.ndim)]
    mean = rows.mean(list(dims), keepdim=True)
    result = op((rows - mean).reshape(x.shape), *args, **kwargs)
    if isinstance(result, Tensor):
        return result
    return result[0], result[1] + mean.reshape(result[1].shape), result[2]


def _clamped(index: Tensor | None, size: Any, least: Any) -> Tensor | None:
    if index is None or index.dtype == torch.bool or is_empty(index):
        return index
    bounds = [torch.scalar_tensor(each, dtype=index.dtype) for each in (least, size - 1)]
    return index.maximum(bounds[0]).minimum(bounds[1])


def clamped_indices(op: OpOverload, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """For a kernel that reads or writes wherever an index points. A check reports that index."""
    named, sizes = bind(op, (x, *args), kwargs), x.shape or (1,)
    if "index" in named:
        return call_with(op, named | {"index": _clamped(named["index"], sizes[named["dim"]], 0)})
    if isinstance(named["indices"], Tensor):
        return call_with(op, named | {"indices": _clamped(named["indices"], sizes[0], 0)})
    pairs = zip(named["indices"], sizes, strict=False)
    return call_with(op, named | {"indices": [_clamped(index, n, -n) for index, n in pairs]})
