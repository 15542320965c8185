"""Maps between the rows of a jagged tensor and the slots of its padded form.

Both directions are gathers, and each map is only as large as the result of its gather.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from decomps.blocks.data_dependent import raise_if_any, read_size
from decomps.blocks.indexing import arange, or_spare, select_rows, take_rows
from decomps.blocks.segments import lengths_of, offsets_of, require_offsets, segment_of_rows
from metas.checks import Size
from metas.outputs import on_cpu


def _levels(offsets: Sequence[Tensor], rows: Size) -> list[tuple[Tensor, Size]]:
    """The checked offsets of each jagged dimension, with the number of rows that they divide."""
    counts = [*(level.shape[0] - 1 for level in offsets[1:]), rows]
    for level, count in zip(offsets, counts, strict=True):
        require_offsets("offsets", level, count)
    for level, count in zip(offsets[:-1], counts, strict=False):
        if on_cpu(level):
            raise_if_any(level[-1] != count, "offsets must end at the last row of the next level")
    return [(level.long(), count) for level, count in zip(offsets, counts, strict=True)]


def total_rows(offsets: Tensor, given: Size | None) -> Size:
    return read_size(offsets[-1]) if given is None else given


def segment_and_position(offsets: Tensor, rows: Size) -> tuple[Tensor, Tensor]:
    """Each row's segment (the spare slot for none), and its position in that segment."""
    segment = segment_of_rows(offsets, rows)
    return segment, arange(rows, offsets) - select_rows(offsets, segment)


def slot_of_rows(offsets: Sequence[Tensor], rows: Size, extents: Sequence[Size]) -> Tensor:
    """Each row's place in a flattened (batch, *extents); the spare slot for a row cut off."""
    slots, slot = offsets[0].shape[0] - 1, None
    for (level, count), extent in zip(_levels(offsets, rows), extents, strict=True):
        segment, position = segment_and_position(level, count)
        parent = segment if slot is None else take_rows(slot, segment, fill=slots)
        slot = or_spare(
            parent * extent + position, (parent < slots) & (position < extent), slots * extent
        )
        slots = slots * extent
    assert slot is not None
    return slot


def row_of_slots(offsets: Sequence[Tensor], rows: Size, extents: Sequence[Size]) -> Tensor:
    """The row at each place of (batch, *extents); the spare slot for padding."""
    row = None
    for (level, count), extent in zip(_levels(offsets, rows), extents, strict=True):
        start, end = (b if row is None else take_rows(b, row) for b in (level[:-1], level[1:]))
        candidate = start[..., None] + arange(extent, level)
        row = or_spare(candidate, candidate < end[..., None], count)
    assert row is not None
    return row


def to_padded(
    values: Tensor, offsets: Sequence[Tensor], extents: Sequence[Size], fill: float = 0
) -> Tensor:
    return take_rows(values, row_of_slots(offsets, values.shape[0], extents), fill)


def to_jagged(dense: Tensor, offsets: Sequence[Tensor], rows: Size) -> Tensor:
    """Rows that the dense tensor does not reach are 0."""
    slot = slot_of_rows(offsets, rows, dense.shape[1 : len(offsets) + 1])
    return take_rows(dense.flatten(0, len(offsets)), slot)


def run_sources(starts: Tensor, offsets: Tensor, rows: Size, spare: Size) -> Tensor:
    """Where each of `rows` comes from, if run i is copied from `starts[i]` to `offsets[i]`."""
    segment = segment_of_rows(offsets, rows)
    source = take_rows(starts - offsets[:-1], segment) + arange(rows, offsets)
    return or_spare(source, segment < starts.shape[0], spare)


def truncated(offsets: Tensor, limit: Size) -> Tensor:
    """The length of each row, at most `limit`."""
    return torch.clamp(lengths_of(offsets), max=limit)


def segments_within(offsets: Tensor, rows: Size, limit: Size) -> tuple[Tensor, Tensor, Size]:
    """Each value's row (the spare slot if cut off), its position there, and the batch size."""
    require_offsets("offsets", offsets, rows)
    batch = offsets.shape[0] - 1
    segment, position = segment_and_position(offsets.long(), rows)
    return or_spare(segment, position < limit, batch), position, batch


class Tiling(NamedTuple):
    """Rows cut into tiles of equal height, for products.

    Only a row's last tile is padded, so the cost grows with the values, not with the longest row.
    """

    owner: Tensor
    """The row that each tile belongs to."""
    members: Tensor
    """The values in each tile."""
    first: Tensor
    """The first tile of each row."""


def tiling_of(offsets: Tensor, rows: Size, limit: Size, height: int) -> Tiling:
    require_offsets("offsets", offsets, rows)
    offsets = offsets.long()
    lengths = truncated(offsets, torch.sym_max(limit, 0))
    first = offsets_of(torch.div(lengths + (height - 1), height, rounding_mode="floor"))
    # Enough for any lengths, and never 0 or 1, for which torch would compile again.
    tiles = rows // height + lengths.shape[0] + 2
    owner, tile = segment_and_position(first, tiles)
    position = tile[:, None] * height + arange(height, offsets)
    members = take_rows(offsets[:-1], owner)[:, None] + position
    return Tiling(
        owner, or_spare(members, position < take_rows(lengths, owner)[:, None], rows), first
    )
