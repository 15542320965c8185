"""Consecutive runs of rows, given by offsets along the last dimension."""

from torch import Tensor

from decomps.blocks.data_dependent import outside, raise_if_any
from decomps.blocks.indexing import count, or_spare, pad, reduce_into
from decomps.blocks.replacing import replaceable
from metas.checks import Size


@replaceable
def running_sum(counts: Tensor) -> Tensor:
    return counts.cumsum(-1)


def offsets_of(lengths: Tensor) -> Tensor:
    """0, then the running sums: one element more than `lengths`."""
    return pad(running_sum(lengths), -1, 1, 0)


def lengths_of(offsets: Tensor) -> Tensor:
    return offsets[..., 1:] - offsets[..., :-1]


def require_offsets(name: str, offsets: Tensor, rows: Size) -> None:
    raise_if_any(lengths_of(offsets) < 0, f"{name} must not decrease")
    raise_if_any(outside(offsets, rows + 1), f"{name} must lie within the values")


def checked_offsets(name: str, lengths: Tensor, rows: Size) -> Tensor:
    offsets = offsets_of(lengths)
    raise_if_any(lengths < 0, f"{name} must not be negative")
    raise_if_any(offsets > rows, f"{name} must not add up to more than the number of values")
    return offsets


def last_started(starts: Tensor, rows: Size) -> Tensor:
    """For each row, the last of the sorted `starts` that is at or before it; -1 for none."""
    return running_sum(count(rows, starts.clamp(0, rows))) - 1


def segment_of_rows(offsets: Tensor, rows: Size) -> Tensor:
    """For each row, its segment; the spare slot for rows before the first or after the last."""
    segment = last_started(offsets, rows)
    return or_spare(segment, segment >= 0, offsets.shape[-1] - 1)


@replaceable
def reduce_segments(
    size: Size,
    offsets: Tensor,
    segment: Tensor,
    values: Tensor,
    reduce: str = "sum",
    initial: float = 0,
    limit: Size | None = None,
) -> Tensor:
    """Combine the rows of each of `size` segments, or the first `limit` of them.

    `segment` has each row's segment. `offsets` and `limit` say the same, for a backend with loops.
    If the last offset is left out, the last segment ends with the values.
    """
    return reduce_into(size, offsets.ndim - 1, segment, values, reduce, initial)
