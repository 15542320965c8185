"""Keeping the elements that a mask names."""

from collections.abc import Sequence

import torch
from torch import Tensor

from decomps.blocks.data_dependent import read_size
from decomps.blocks.indexing import add_rows, arange, floor_div, or_spare
from metas.checks import Size


def true_positions(mask: Tensor, size: Size | None = None) -> Tensor:
    """The first `size` places, or all, where a 1-D mask is true; then zeros, if there are fewer."""
    size = read_size(mask.sum(), mask.shape[0]) if size is None else size
    rank = mask.cumsum(0) - 1
    return add_rows(size, or_spare(rank, mask & (rank < size), size), arange(mask.shape[0], mask))


def coordinates(flat: Tensor, shape: Sequence[Size]) -> Tensor:
    """A row of indices for each flat place in a tensor of this shape."""
    columns = [flat.new_empty((flat.shape[0], 0))]
    for extent in reversed(shape):
        extent = torch.sym_max(extent, 1)
        columns.insert(0, (flat % extent)[:, None])
        flat = floor_div(flat, extent)
    return torch.cat(columns, 1)
