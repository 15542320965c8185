"""Repairs for faults that the kernels of several runtimes have.

A repair takes the op and its arguments, and gives eager's result. It may call the op itself.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from decomps.blocks.indexing import pad
from decomps.core import context
from decomps.core.traits import call_with, is_empty
from metas import schemas
from metas.checks import upper_bound
from metas.ops.aten.reduction import reduced_dims
from metas.schemas import bind as bind

aten = torch.ops.aten
_LONG = 1 << 16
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


def centred_norm(op: OpOverload, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """For a kernel that takes the variance as E[x²] - E[x]², which cancels far from zero."""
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


def _blocks(size: Any) -> tuple[int, ...]:
    """How many elements to add up at a time, and how many of those sums; () for a short row.

    A row without a bound may be short or long, so it gets blocks that need little padding.
    """
    if (bound := upper_bound(size)) is None:
        return 32, 32
    return (1024,) if bound > _LONG else ()


def _is_long(x: Tensor, dims: Iterable[int]) -> bool:
    if x.dtype != torch.float32 or not x.ndim:
        return False
    bounds: Any = [upper_bound(x.shape[dim]) for dim in dims]
    return None in bounds or math.prod(bounds) > _LONG


def _in_blocks(x: Tensor, dim: int, block: int) -> Tensor:
    """`dim` becomes two, of which the second has the size `block`. Zeros fill the rest."""
    count = x.shape[dim] // block + 2  # a count that may be 1 would be fixed by the tracer
    return pad(x, dim, 0, count * block - x.shape[dim]).unflatten(dim, (count, block))


def _long_sum(_op: OpOverload, x: Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> Any:
    if not _is_long(x, dims := reduced_dims(x, dim)):
        return NotImplemented
    total = x
    for d in sorted(dims, reverse=True):
        for block in _blocks(x.shape[d]):
            total = _in_blocks(total, d, block).sum(d + 1)
        total = total.sum(d, keepdim)
    return total


def _long_mean(_op: OpOverload, x: Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> Any:
    if not _is_long(x, dims := reduced_dims(x, dim)):
        return NotImplemented
    return x.sum(dims, keepdim) / math.prod(x.shape[d] for d in dims)


def _long_variance(op: OpOverload, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    named = bind(op, (x, *args), kwargs)
    if not _is_long(x, dims := reduced_dims(x, named["dim"])):
        return NotImplemented
    correction = named.get("correction", named.get("unbiased"))
    count = math.prod(x.shape[d] for d in dims) - (1 if correction is None else correction)
    return (x - x.mean(dims, keepdim=True)).square().sum(dims, named["keepdim"]) / count


def _cumsum_in_blocks(x: Tensor, dim: int, blocks: Sequence[int]) -> Tensor:
    if not blocks:
        return x.cumsum(dim)
    within = _in_blocks(x, dim, blocks[0]).cumsum(dim + 1)
    totals = _cumsum_in_blocks(within.narrow(dim + 1, blocks[0] - 1, 1), dim, blocks[1:])
    sums = within + pad(totals, dim, 1, 0).narrow(dim, 0, within.shape[dim])
    return sums.flatten(dim, dim + 1).narrow(dim, 0, x.shape[dim])


def _long_cumsum(_op: OpOverload, x: Tensor, dim: int, **_: Any) -> Any:
    is_long = _is_long(x, [dim])
    return _cumsum_in_blocks(x, dim, _blocks(x.shape[dim])) if is_long else NotImplemented


LONG_SUMS = {
    **for_ops("sum.dim_IntList", _long_sum),
    **for_ops("mean.dim mean.default", _long_mean),
    **for_ops("var.correction var.dim", _long_variance),
    **for_ops("cumsum.default", _long_cumsum),
}
"""For kernels that add one float32 after another, until each is lost in the rounding of the sum."""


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
