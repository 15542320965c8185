"""Products of a sparse and a dense matrix."""

import math
from typing import Any

import torch
from torch import Tensor

from decomps.blocks import sparse
from decomps.blocks.indexing import add_rows, count, pad, reduce_into, trailing
from decomps.blocks.precision import upcast
from decomps.blocks.sparse import Sparse, merged
from decomps.core.diagnostics import Declined
from decomps.passes.legalize.sparse_rules.elementwise import transpose
from decomps.passes.legalize.sparse_rules.registry import Operand, rule
from metas import checks
from metas.checks import Size, require


def _sparse_times_dense(a: Sparse, b: Tensor, reduce: str) -> Tensor:
    """`result[i] = reduce(a[i, j] * b[j])` over the entries of row i. Both may have a batch."""
    require(a.sparse_dims == a.ndim, "the sparse matrix must have no dense dimension")
    checks.same_dtype(**{"the sparse matrix": a.values, "the dense one": b})
    *batch, row, column = range(a.ndim)
    checks.shape("the dense matrix", b, (*a.shape[:row], a.shape[column], b.shape[-1]))
    a = a if reduce == "sum" else merged(a)
    sources, places = (sparse.flat_indices(a, [*batch, dim]) for dim in (column, row))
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
        return _sparse_times_dense(transpose(b, -2, -1), a.mT, reduce).mT.contiguous()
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
    result = matmul(input, weight.t() if isinstance(weight, Tensor) else transpose(weight, 0, -1))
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
