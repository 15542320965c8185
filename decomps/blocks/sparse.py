"""A sparse tensor as two dense ones: a list of indices, and the values there."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from decomps.blocks.indexing import add_rows, count
from decomps.blocks.precision import upcast
from decomps.blocks.segments import offsets_of
from decomps.blocks.selecting import true_positions
from decomps.blocks.sorting import starts_run
from decomps.core.diagnostics import Declined
from metas.checks import Size

COO, CSR, CSC = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc


class Sparse(NamedTuple):
    """Values that share an index add up. Most ops are linear, and need not merge them."""

    indices: Tensor
    """(sparse dimensions, entries), known to be in range."""
    values: Tensor
    """(entries, *dense dimensions)."""
    shape: tuple[Size, ...]
    layout: torch.layout = COO
    is_coalesced: bool = False
    """What eager's `is_coalesced()` would return. The duplicates may not be merged yet."""
    is_merged: bool = False
    """Each index occurs once, in the order of the layout."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def sparse_dims(self) -> int:
        return self.indices.shape[0]


def has_sparse_layout(tensor: Tensor) -> bool:
    return tensor.layout in (COO, CSR, CSC, torch.sparse_bsr, torch.sparse_bsc)


def require_layout(layout: torch.layout, sparse_dims: int) -> None:
    if layout not in (COO, CSR, CSC):
        raise Declined(f"{layout} is not served; COO, CSR and CSC are")
    if layout != COO and sparse_dims != 2:
        raise Declined(f"a batch of {layout} matrices is not served; use COO")


def from_sparse_tensor(tensor: Tensor) -> Sparse:
    """The indices and values of a real, not fake, sparse tensor."""
    tensor, shape = tensor.detach(), tuple(tensor.shape)
    require_layout(tensor.layout, tensor.ndim - tensor.dense_dim())
    if tensor.layout == COO:
        indices, values, is_merged = tensor._indices(), tensor._values(), tensor.is_coalesced()
    else:
        by_rows = tensor if tensor.layout == CSR else tensor.transpose(0, 1)
        rows = torch.repeat_interleave(by_rows.crow_indices().diff().long())
        indices = torch.stack([rows, by_rows.col_indices().long()])
        indices = indices if tensor.layout == CSR else indices.flip(0)
        values, is_merged = tensor.values(), True
    if any(((row < 0) | (row >= size)).any() for row, size in zip(indices, shape, strict=False)):
        raise RuntimeError(
            f"the indices of a sparse tensor of shape {list(shape)} are out of range"
        )
    return Sparse(indices.clone(), values.clone(), shape, tensor.layout, is_merged, is_merged)


def flat_indices(x: Sparse, dims: Sequence[int] | None = None) -> Tensor:
    """Each entry's index in the flattened `dims`, by default all sparse ones."""
    dims = range(x.sparse_dims) if dims is None else dims
    places = x.indices[dims[0]] if dims else x.indices.new_zeros(x.indices.shape[1])
    for dim in dims[1:]:
        places = places * x.shape[dim] + x.indices[dim]
    return places


def sum_into(size: Size, places: Tensor, values: Tensor) -> Tensor:
    wide = values.int() if values.dtype == torch.bool else upcast(values)
    return add_rows(size, places, wide).to(values.dtype)


def distinct(places: Tensor) -> tuple[Tensor, Tensor]:
    """The first entry with each distinct index, in sorted order; and each entry's rank in those."""
    ordered, order = places.sort()
    is_new = starts_run(ordered)
    group = torch.zeros_like(order).scatter(0, order, is_new.cumsum(0) - 1)
    return order.index_select(0, true_positions(is_new)), group


def merged(x: Sparse) -> Sparse:
    """`x` with duplicates added up. The number of entries that remain depends on data."""
    if x.is_merged:
        return x
    firsts, group = distinct(flat_indices(x, (1, 0) if x.layout == CSC else None))
    values = sum_into(firsts.shape[0], group, x.values)
    return Sparse(x.indices.index_select(1, firsts), values, x.shape, x.layout, True, True)


def to_dense(x: Sparse) -> Tensor:
    size = math.prod(x.shape[: x.sparse_dims])
    return sum_into(size, flat_indices(x), x.values).view(x.shape)


def at_entries(x: Sparse, dense: Tensor) -> Tensor:
    """`dense`, broadcast to the shape of `x`, at each entry."""
    whole = dense.expand(x.shape)
    return whole[tuple(x.indices)] if x.sparse_dims else whole.expand(x.values.shape)


def compressed(x: Sparse, dim: int) -> Tensor:
    return offsets_of(count(x.shape[dim], x.indices[dim]))
