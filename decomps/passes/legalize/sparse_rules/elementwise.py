"""Transposes, arithmetic, sums and softmax of sparse tensors."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.blocks import sparse
from decomps.blocks.indexing import add_rows, reduce_into
from decomps.blocks.precision import upcast
from decomps.blocks.sparse import COO, CSC, CSR, Sparse, merged
from decomps.core.diagnostics import Declined
from decomps.passes.legalize.sparse_rules.registry import NEEDS_MERGED, RULES, Operand, rule
from metas import checks
from metas.checks import Size, require


@rule("sym_size")
def sym_size(x: Sparse, dim: int) -> Size:
    return x.shape[dim]


@rule("permute")
def permute(x: Sparse, *order: Any, dims: Sequence[int] | None = None) -> Sparse:
    listed = dims or (order[0] if isinstance(order[0], Sequence) else order)
    dims, k = [checks.dimension("dims", dim, x.ndim) for dim in listed], x.sparse_dims
    require(sorted(dims) == list(range(x.ndim)), "dims must name each dimension once")
    require(sorted(dims[:k]) == list(range(k)), "sparse and dense dimensions cannot change places")
    values = x.values.permute(0, *(dim - k + 1 for dim in dims[k:]))
    x = x._replace(values=values, shape=tuple(x.shape[dim] for dim in dims))
    if dims[:k] == list(range(k)):
        return x
    x = x._replace(indices=torch.stack([x.indices[dim] for dim in dims[:k]]))
    if x.layout == COO:
        return x._replace(is_coalesced=False, is_merged=False)
    return x._replace(layout=CSC if x.layout == CSR else CSR)


@rule("transpose", "swapaxes", "swapdims")
def transpose(x: Sparse, dim0: int, dim1: int) -> Sparse:
    order = list(range(x.ndim))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return permute(x, order)


@rule("mT")
def _last_two_swapped(x: Sparse) -> Sparse:
    return transpose(x, -2, -1)


@rule("t", "T", "numpy_T")
def _reversed(x: Sparse) -> Sparse:
    return permute(x, range(x.ndim)[::-1])


def _on_values(name: str, x: Sparse, *args: Any, **kwargs: Any) -> Sparse:
    if any(isinstance(each, Sparse) for each in (*args, *kwargs.values())):
        raise Declined(f"`{name}` takes a sparse tensor only as its first argument")
    if kwargs.pop("layout", None) not in (None, x.layout):
        raise Declined(f"`{name}` cannot change the layout")
    kwargs = {key: value for key, value in kwargs.items() if key != "inplace" or value}
    values = getattr(x.values, name)(*args, **kwargs)
    is_rounded = values.dtype != x.values.dtype and values.dtype not in checks.INEXACT
    if is_rounded and x.is_coalesced and not x.is_merged:
        return _on_values(name, merged(x), *args, **kwargs)
    return x._replace(indices=x.indices.to(values.device), values=values)


def _on_merged_values(name: str, x: Sparse, *args: Any, **kwargs: Any) -> Sparse:
    return _on_values(name, merged(x), *args, **kwargs)


_LINEAR = "to type_as float double half bfloat16 cpu detach clone neg negative"
_ZERO_AT_ZERO = """abs asin asinh atan atanh ceil erf expm1 floor log1p relu round sgn sign sin sinh
    sqrt square tan tanh trunc"""
RULES |= {name: functools.partial(_on_values, name) for name in _LINEAR.split()}
RULES |= {name: functools.partial(_on_merged_values, name) for name in _ZERO_AT_ZERO.split()}
NEEDS_MERGED.update(_ZERO_AT_ZERO.split())


@rule("pow", "__pow__")
def power(x: Sparse, exponent: float) -> Sparse:
    require(isinstance(exponent, int | float), "the exponent must be a number")
    require(exponent != 0, "a sparse tensor cannot be raised to the power 0")
    return _on_merged_values("pow", x, exponent)


@rule("mul", "multiply")
def mul(x: Any, other: Any) -> Sparse:
    x, other = (x, other) if isinstance(x, Sparse) else (other, x)
    if isinstance(other, Sparse):
        raise Declined("the elementwise product of two sparse tensors is not served")
    is_spread = isinstance(other, Tensor) and other.ndim > 0
    return x._replace(values=x.values * (sparse.at_entries(x, other) if is_spread else other))


@rule("div", "divide", "true_divide")
def div(x: Sparse, other: Any, *, rounding_mode: str | None = None) -> Sparse:
    is_number = isinstance(x, Sparse) and getattr(other, "ndim", 0) == 0
    require(is_number, "a sparse tensor can only be divided by a number")
    return _on_values("div", merged(x) if rounding_mode else x, other, rounding_mode=rounding_mode)


@rule("add")
def add(x: Operand, other: Operand, *, alpha: Any = 1) -> Operand:
    require(all(isinstance(t, Operand) for t in (x, other)), "cannot add a number to sparse")
    if isinstance(other, Tensor):
        assert isinstance(x, Sparse)
        require(x.layout != COO, "add(sparse, dense) is not supported; use add(dense, sparse)")
        return torch.add(sparse.to_dense(x), other, alpha=alpha)
    require(tuple(x.shape) == other.shape, "the shapes differ: {} and {}", x.shape, other.shape)
    if isinstance(x, Tensor):
        return torch.add(x, sparse.to_dense(other), alpha=alpha)
    indices = torch.cat([x.indices, other.indices], 1)
    values = torch.cat([x.values, other.values if alpha == 1 else other.values * alpha])
    return Sparse(indices, values, x.shape, x.layout, x.is_coalesced and other.is_coalesced)


@rule("sub", "subtract")
def sub(x: Operand, other: Operand, *, alpha: Any = 1) -> Operand:
    return add(x, other, alpha=-alpha)


@rule("sparse_mask")
def sparse_mask(dense: Tensor, mask: Sparse) -> Sparse:
    if isinstance(dense, Sparse):
        raise Declined("only a dense tensor can be masked")
    checks.shape("the tensor", dense, mask.shape)
    mask = merged(mask) if mask.is_coalesced else mask
    return mask._replace(values=sparse.at_entries(mask, dense))


def _summed(x: Sparse, dim: int | Sequence[int], keepdim: bool) -> Sparse:
    listed = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    dims, k = {checks.dimension("dim", each, x.ndim) for each in listed}, x.sparse_dims
    inner = [each - k + 1 for each in dims if each >= k]
    values = x.values.sum(inner, keepdim) if inner else x.values
    kept = [each for each in range(x.ndim) if keepdim or each not in dims]
    rows = [x.indices[each : each + 1] * int(each not in dims) for each in kept if each < k]
    shape = tuple(1 if each in dims else x.shape[each] for each in kept)
    return Sparse(torch.cat(rows) if rows else x.indices[:0], values, shape, x.layout, True)


@rule("_sparse_sum")
def sparse_sum(x: Sparse, dim: Any = None, *, dtype: torch.dtype | None = None) -> Operand:
    """Dense, once no sparse dimension is left."""
    if dim is None:
        return x.values.sum(dtype=dtype)
    total = _summed(x._replace(values=x.values.to(dtype or x.values.dtype)), dim, keepdim=False)
    return total if total.sparse_dims else total.values.sum(0)


@rule("sum")
def total(
    x: Sparse, dim: Any = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Operand:
    if dim is None:
        return x.values.sum(dtype=dtype)
    dtype = dtype or (x.values.dtype if x.values.dtype in checks.INEXACT else torch.int64)
    return _summed(x._replace(values=x.values.to(dtype)), dim, keepdim)


def _softmax(x: Sparse, dim: int, dtype: torch.dtype | None = None, *, is_log: bool) -> Sparse:
    """Over the entries alone: a missing element counts as minus infinity."""
    x, dim = merged(x), checks.dimension("dim", dim, x.ndim)
    dtype = dtype if isinstance(dtype, torch.dtype) else x.values.dtype
    values = upcast(x.values.to(dtype))
    if dim >= x.sparse_dims:
        function = torch.log_softmax if is_log else torch.softmax
        return x._replace(values=function(values, dim - x.sparse_dims + 1).to(dtype))
    others = [each for each in range(x.sparse_dims) if each != dim]
    group, groups = sparse.flat_indices(x, others), math.prod(x.shape[each] for each in others)
    peak = reduce_into(groups, 0, group, values.detach(), "amax", -math.inf)
    shifted = values - peak.index_select(0, group)
    sums = add_rows(groups, group, shifted.exp()).index_select(0, group)
    return x._replace(values=(shifted - sums.log() if is_log else shifted.exp() / sums).to(dtype))


rule("_sparse_softmax")(functools.partial(_softmax, is_log=False))
rule("_sparse_log_softmax")(functools.partial(_softmax, is_log=True))
