"""Making sparse tensors, changing their layout, and reading their parts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.blocks import sparse
from decomps.blocks.data_dependent import raise_if_any, require_in_range
from decomps.blocks.segments import last_started, require_offsets
from decomps.blocks.selecting import coordinates, true_positions
from decomps.blocks.sparse import COO, CSC, CSR, Sparse, merged
from decomps.core.diagnostics import Declined
from decomps.passes.legalize.sparse_rules.registry import NEEDS_MERGED, RULES, Operand, rule
from metas import checks
from metas.checks import Size, require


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


def _readable(x: Sparse, *layouts: torch.layout) -> Sparse:
    require(x.layout in layouts, "the layout must be one of {}, got {}", layouts, x.layout)
    require(x.is_coalesced, "the tensor is uncoalesced; call coalesce() first")
    return x


def _reader(name: str, function: Callable[[Sparse], Tensor]) -> None:
    RULES[name] = function
    NEEDS_MERGED.add(name)


_reader("values", lambda x: _readable(x, COO, CSR, CSC).values)
_reader("indices", lambda x: _readable(x, COO).indices)
_reader("_values", lambda x: x.values.detach())
_reader("_indices", lambda x: x.indices)
_reader("crow_indices", lambda x: sparse.compressed(_readable(x, CSR), 0))
_reader("col_indices", lambda x: _readable(x, CSR).indices[1])
_reader("ccol_indices", lambda x: sparse.compressed(_readable(x, CSC), 1))
_reader("row_indices", lambda x: _readable(x, CSC).indices[0])
