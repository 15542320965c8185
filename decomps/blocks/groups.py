"""Grouped matrix products without a loop: each run of rows is multiplied by its own matrix.

The runs are cut into tiles of one height, about the mean length of a run. However the rows are
shared out, there are then at most two tiles for each group, and one `bmm` computes them all: about
twice the work of a loop over the groups, whatever their number.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from decomps.blocks.data_dependent import raise_if_any
from decomps.blocks.indexing import add_rows, arange, floor_div, or_spare, pad, take_rows
from decomps.blocks.precision import upcast
from decomps.blocks.segments import lengths_of, offsets_of, segment_of_rows
from decomps.core.entry import current_options
from metas.checks import Size


class _Tiles(NamedTuple):
    offsets: Tensor
    first: Tensor
    """For each group, its first tile; and last, the number of tiles in use."""
    group: Tensor
    """Each tile's group; the spare slot for a tile that is not in use."""
    rows: Tensor
    """For each place in each tile, its row, or the spare slot."""


def _tiles(ends: Tensor, rows: Size) -> _Tiles:
    groups, offsets = ends.shape[0], pad(ends.long(), 0, 1, 0)
    raise_if_any(lengths_of(offsets) < 0, "offs must not decrease, nor be negative")
    offsets = offsets.clamp(max=rows)
    if isinstance(rows, int) and isinstance(groups, int):
        height = max(-(-rows // groups), 1)
        count = (rows + groups * (height - 1)) // height
    else:  # at least 2, as torch would guard on a size that may be 1
        height, count, target = rows // groups + 2, 2 * groups, current_options().target
        if target is None or "sym_min" in target.size_ops:
            count = torch.sym_min(rows, count)  # decoding has fewer rows than experts
    first = offsets_of(floor_div(lengths_of(offsets) + (height - 1), height))
    group = segment_of_rows(first, count)
    start = (
        offsets.index_select(0, group)
        + (arange(count, ends) - first.index_select(0, group)) * height
    )
    places = start[:, None] + arange(height, ends)
    is_filled = places < take_rows(offsets[1:], group)[:, None]
    return _Tiles(offsets, first, group, or_spare(places, is_filled, rows))


def grouped_matmul(rows: Tensor, matrices: Tensor, ends: Tensor) -> Tensor:
    """`rows[start:end] @ matrices[group]` for each group, and zeros after the last."""
    count, groups, width = rows.shape[0], matrices.shape[0], matrices.shape[2]
    if any(isinstance(size, int) and size == 0 for size in (count, groups)):
        return rows.new_zeros(count, width)
    tiles = _tiles(ends, count)
    chosen = matrices.index_select(0, tiles.group.clamp(max=groups - 1))
    products = torch.bmm(take_rows(rows, tiles.rows), chosen).flatten(0, 1)
    group = segment_of_rows(tiles.offsets, count)
    shifts = tiles.first * tiles.rows.shape[1] - tiles.offsets
    places = arange(count, ends) + shifts.index_select(0, group)
    return take_rows(products, or_spare(places, group < groups, products.shape[0]))


def grouped_outer_products(left: Tensor, right: Tensor, ends: Tensor) -> Tensor:
    """`left[start:end].T @ right[start:end]` for each group, stacked."""
    count, groups = left.shape[0], ends.shape[0]
    if any(isinstance(size, int) and size == 0 for size in (count, groups)):
        return left.new_zeros(groups, left.shape[1], right.shape[1])
    left, right = upcast(left), upcast(right)
    tiles = _tiles(ends, count)
    products = torch.bmm(take_rows(left, tiles.rows).transpose(1, 2), take_rows(right, tiles.rows))
    return add_rows(groups, tiles.group, products)
