"""What each op does to a sparse tensor, in dense ops whose work follows the number of entries.

A rule has the name of its ATen op, which is also that of the Python function, and takes the
arguments of either. Autograd differentiates the rules as they stand.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from decomps.blocks import sparse
from decomps.blocks.indexing import add_rows, count, pad, reduce_into, trailing
from decomps.blocks.precision import upcast
from decomps.blocks.segments import last_started, require_offsets
from decomps.blocks.selecting import coordinates, true_positions
from decomps.blocks.sparse import COO, CSC, CSR, Sparse, merged
from decomps.blocks.values import raise_if_any, require_in_range
from decomps.core.entry import Declined
from metas import checks
from metas.checks import Size, require

F = TypeVar("F", bound=Callable[..., Any])
Operand = Sparse | Tensor

RULES: dict[str, Callable[..., Any]] = {}
MAKERS: set[str] = set()
"""These make a sparse tensor of dense ones."""
READERS: set[str] = set()
"""These need the merged entries of a coalesced tensor, which are then kept for later ops."""


def rule(*names: str, makes: bool = False) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        RULES.update(dict.fromkeys(names, function))
        MAKERS.update(names if makes else ())
        return function

    return decorate


def apply_rule(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if name not in RULES or kwargs.get("out") is not None:
        raise Declined(f"`{name}` of a sparse tensor is not served")
    with checks.errors_naming(name):
        return RULES[name](*args, **kwargs)


def _checked(indices: Tensor, values: Tensor, size: Sequence[Size] | None) -> tuple[Size, ...]:
    if size is None:
        raise Declined("without `size`, the shape of a sparse tensor depends on data: give it")
    dims = indices.shape[0]
    require(len(size) >= dims, "size must have the {} sparse dimensions, got {}", dims, size)
    checks.shape("values", values, (indices.shape[1], *size[dims:]))
    for dim in range(dims):
        require_in_range("indices", indices[dim], size[dim])
    return tuple(size)


def _tensor(data: Any, dtype: torch.dtype | None) -> Tensor:
    return (
        data.to(dtype or data.dtype)
        if isinstance(data, Tensor)
        else torch.tensor(data, dtype=dtype)
    )


@rule("sparse_coo_tensor", "_sparse_coo_tensor_unsafe", makes=True)
def coo_tensor(
    indices: Any, values: Any, size: Sequence[Size] | None = None, **options: Any
) -> Sparse:
    indices, values = _tensor(indices, torch.int64), _tensor(values, options.get("dtype"))
    checks.rank("indices", indices, 2)
    entries = indices.shape[1]
    is_merged = bool(options.get("is_coalesced")) or (isinstance(entries, int) and entries < 2)
    return Sparse(indices, values, _checked(indices, values, size), COO, is_merged, is_merged)


@rule("sparse_compressed_tensor", "_sparse_compressed_tensor_unsafe", makes=True)
def compressed_tensor(
    compressed_indices: Any,
    plain_indices: Any,
    values: Any,
    size: Sequence[Size] | None = None,
    **options: Any,
) -> Sparse:
    offsets, plain = (_tensor(t, torch.int64) for t in (compressed_indices, plain_indices))
    values, layout = _tensor(values, options.get("dtype")), options["layout"]
    sparse.require_layout(layout, offsets.ndim + 1)
    checks.rank("the plain indices", plain, 1)
    name, entries = "crow_indices" if layout == CSR else "ccol_indices", plain.shape[0]
    if size is not None:
        checks.shape(name, offsets, (size[layout == CSC] + 1,))
    require_offsets(name, offsets, entries)
    is_partial = (offsets[0] != 0) | (offsets[-1] != entries)
    raise_if_any(is_partial, f"{name} must run from 0 to the number of values")
    pair = [last_started(offsets, entries), plain]
    indices = torch.stack(pair if layout == CSR else pair[::-1])
    return Sparse(indices, values, _checked(indices, values, size), layout, True, True)


@rule("sparse_csr_tensor", makes=True)
def csr_tensor(crow_indices: Any, col_indices: Any, *args: Any, **options: Any) -> Sparse:
    options["layout"] = CSR
    return compressed_tensor(crow_indices, col_indices, *args, **options)


@rule("sparse_csc_tensor", makes=True)
def csc_tensor(ccol_indices: Any, row_indices: Any, *args: Any, **options: Any) -> Sparse:
    options["layout"] = CSC
    return compressed_tensor(ccol_indices, row_indices, *args, **options)


def _nonzeros(dense: Tensor, dims: int) -> Sparse:
    rows = dense.reshape(math.prod(dense.shape[:dims]), *dense.shape[dims:])
    is_kept = rows != 0
    places = true_positions(is_kept.flatten(1).any(1) if rows.ndim > 1 else is_kept)
    indices = coordinates(places, dense.shape[:dims]).t()
    return Sparse(indices, rows.index_select(0, places), tuple(dense.shape), COO, True, True)


@rule("to_sparse", "to_sparse_coo", makes=True)
def to_sparse(
    x: Operand,
    sparse_dim: int | None = None,
    *,
    layout: torch.layout | None = None,
    blocksize: Any = None,
    dense_dim: int | None = None,
) -> Sparse:
    layout = layout or COO
    if isinstance(x, Tensor):
        x = _nonzeros(x, x.ndim - (dense_dim or 0) if sparse_dim is None else sparse_dim)
    sparse.require_layout(layout, x.sparse_dims)
    if layout == x.layout:
        return x
    if (x.layout, layout) == (CSC, COO):  # eager keeps the order by columns
        return merged(x)._replace(layout=COO, is_coalesced=False, is_merged=False)
    is_merged = x.is_merged and CSC not in (layout, x.layout)
    return x._replace(layout=layout, is_coalesced=True, is_merged=is_merged)


@rule("to_sparse_csr", makes=True)
def to_csr(x: Operand, dense_dim: int | None = None) -> Sparse:
    return to_sparse(x, layout=CSR, dense_dim=dense_dim)


@rule("to_sparse_csc", makes=True)
def to_csc(x: Operand, dense_dim: int | None = None) -> Sparse:
    return to_sparse(x, layout=CSC, dense_dim=dense_dim)


@rule("to_dense")
def to_dense(x: Sparse, dtype: None = None, *, masked_grad: bool | None = None) -> Tensor:
    require(dtype is None, "a sparse tensor takes no dtype here")
    return sparse.to_dense(x)


@rule("coalesce")
def coalesce(x: Sparse) -> Sparse:
    require(x.layout == COO, "the tensor must be COO, got {}", x.layout)
    return x._replace(is_coalesced=True)


def _shown(x: Sparse, *layouts: torch.layout) -> Sparse:
    require(x.layout in layouts, "the layout must be one of {}, got {}", layouts, x.layout)
    require(x.is_coalesced, "the tensor is uncoalesced; call coalesce() first")
    return x


def _reader(name: str, function: Callable[[Sparse], Tensor]) -> None:
    RULES[name] = function
    READERS.add(name)


_reader("values", lambda x: _shown(x, COO, CSR, CSC).values)
_reader("indices", lambda x: _shown(x, COO).indices)
_reader("_values", lambda x: x.values.detach())
_reader("_indices", lambda x: x.indices)
_reader("crow_indices", lambda x: sparse.compressed(_shown(x, CSR), 0))
_reader("col_indices", lambda x: _shown(x, CSR).indices[1])
_reader("ccol_indices", lambda x: sparse.compressed(_shown(x, CSC), 1))
_reader("row_indices", lambda x: _shown(x, CSC).indices[0])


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
READERS.update(_ZERO_AT_ZERO.split())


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
    group, groups = sparse.flat_places(x, others), math.prod(x.shape[each] for each in others)
    peak = reduce_into(groups, 0, group, values.detach(), "amax", -math.inf)
    shifted = values - peak.index_select(0, group)
    sums = add_rows(groups, group, shifted.exp()).index_select(0, group)
    return x._replace(values=(shifted - sums.log() if is_log else shifted.exp() / sums).to(dtype))


rule("_sparse_softmax")(functools.partial(_softmax, is_log=False))
rule("_sparse_log_softmax")(functools.partial(_softmax, is_log=True))


def _sparse_times_dense(a: Sparse, b: Tensor, reduce: str) -> Tensor:
    """`result[i] = reduce(a[i, j] * b[j])` over the entries of row i. Both may have a batch."""
    require(a.sparse_dims == a.ndim, "the sparse matrix must have no dense dimension")
    checks.same_dtype(**{"the sparse matrix": a.values, "the dense one": b})
    *batch, row, column = range(a.ndim)
    checks.shape("the dense matrix", b, (*a.shape[:row], a.shape[column], b.shape[-1]))
    a = a if reduce == "sum" else merged(a)
    sources, places = (sparse.flat_places(a, [*batch, dim]) for dim in (column, row))
    terms = upcast(b.flatten(0, -2).index_select(0, sources)) * upcast(a.values)[:, None]
    rows = math.prod(a.shape[:-1])
    if reduce in ("sum", "mean"):
        result = add_rows(rows, places, terms)
        if reduce == "mean":
            result = result / count(rows, places).clamp(min=1)[:, None]
    else:
        result = _first_extreme(rows, places, terms, is_max=reduce in ("amax", "max"))
    return result.to(b.dtype).view(*a.shape[:-1], b.shape[-1])


def _first_extreme(rows: Size, places: Tensor, terms: Tensor, is_max: bool) -> Tensor:
    """The first of equals gets the gradient, NaN wins, and an empty row gives 0."""
    entries = terms.shape[0]
    ranks = terms.detach() if is_max else -terms.detach()
    ranks = torch.where(terms.isnan(), math.inf, ranks)
    peak = reduce_into(rows, 0, places, ranks, "amax", -math.inf).index_select(0, places)
    position = trailing(torch.arange(entries, device=terms.device), 2)
    candidates = torch.where(ranks == peak, position, entries)
    winners = reduce_into(rows, 0, places, candidates, "amin", entries)
    nans = add_rows(rows, places, torch.where(terms.isnan(), terms.detach(), 0))
    return pad(terms, 0, 0, 1).gather(0, winners) + nans


def _product(a: Operand, b: Operand, rank: int, reduce: str = "sum") -> Tensor:
    require(a.ndim == b.ndim == rank, "both must be {}-D, got {}-D and {}-D", rank, a.ndim, b.ndim)
    if isinstance(a, Sparse) and isinstance(b, Tensor):
        return _sparse_times_dense(a, b, reduce)
    if isinstance(a, Tensor) and isinstance(b, Sparse):
        return _sparse_times_dense(_last_two_swapped(b), a.mT, reduce).mT.contiguous()
    raise Declined("a product needs one sparse and one dense matrix")


@rule("mm", "_sparse_mm", "spmm", "dsmm")
def mm(a: Operand, mat2: Operand, reduce: str = "sum") -> Tensor:
    checks.one_of("reduce", reduce, ("sum", "mean", "amax", "amin", "max", "min"))
    return _product(a, mat2, 2, reduce)


@rule("bmm")
def bmm(a: Operand, mat2: Operand) -> Tensor:
    return _product(a, mat2, 3)


@rule("mv")
def mv(a: Sparse, vec: Tensor) -> Tensor:
    require(isinstance(vec, Tensor) and vec.ndim == 1, "vec must be a dense vector")
    return mm(a, vec[:, None]).squeeze(1)


@rule("matmul", "__matmul__", "linalg_matmul")
def matmul(a: Operand, other: Operand) -> Tensor:
    if isinstance(a, Tensor) and other.ndim == 2:
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return mm(rows, other).view(*a.shape[:-1], other.shape[1])
    if isinstance(other, Tensor) and a.ndim == 2:
        if other.ndim == 1:
            return mv(a, other)  # type: ignore[arg-type]
        columns = other.movedim(-2, 0)
        result = mm(a, columns.flatten(1)).view(a.shape[0], *columns.shape[1:])
        return result.movedim(0, -2).contiguous()
    return bmm(a, other)


@rule("linear")
def linear(input: Operand, weight: Operand, bias: Tensor | None = None) -> Tensor:
    result = matmul(input, weight.t() if isinstance(weight, Tensor) else _reversed(weight))
    return result if bias is None else result + bias


def _plus(start: Operand, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    """With a `beta` of 0, not even a NaN of `start` shows."""
    if isinstance(start, Sparse):
        raise Declined("the tensor that is added to a product must be dense")
    checks.expands_to("input", start, product.shape)
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else torch.add(product, start, alpha=beta)


@rule("addmm", "_sparse_addmm")
def addmm(x: Operand, mat1: Operand, mat2: Operand, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _plus(x, mm(mat1, mat2), beta, alpha)


@rule("addmv")
def addmv(x: Operand, mat: Sparse, vec: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _plus(x, mv(mat, vec), beta, alpha)


@rule("sparse_sampled_addmm")
def sampled_addmm(
    x: Sparse, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Sparse:
    """`beta * x + alpha * mat1 @ mat2`, at the entries of `x` alone."""
    checks.shape("mat1", mat1, (x.shape[0], mat1.shape[-1]))
    checks.shape("mat2", mat2, (mat1.shape[1], x.shape[1]))
    x = merged(x)
    left, right = mat1.index_select(0, x.indices[0]), mat2.t().index_select(0, x.indices[1])
    dots = (upcast(left) * upcast(right)).sum(1).to(x.values.dtype)
    return x._replace(values=_plus(x.values, dots, beta, alpha))
