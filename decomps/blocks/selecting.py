"""Keeping the elements that a mask names."""

from torch import Tensor

from decomps.blocks.indexing import add_rows, arange, or_spare
from decomps.blocks.values import read_size
from metas.checks import Size


def true_positions(mask: Tensor, size: Size | None = None) -> Tensor:
    """The first `size` places, or all, where a 1-D mask is true; then zeros, if there are fewer."""
    size = read_size(mask.sum()) if size is None else size
    rank = mask.cumsum(0) - 1
    return add_rows(size, or_spare(rank, mask & (rank < size), size), arange(mask.shape[0], mask))
