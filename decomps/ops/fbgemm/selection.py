"""Selecting, slicing and permuting the rows of jagged tensors. All copy runs of values."""

from typing import Any

import torch
from torch import Tensor

from decomps.blocks.data_dependent import raise_if_any, require_in_range
from decomps.blocks.indexing import add_rows, or_spare, pad, take_rows
from decomps.blocks.jagged import run_sources, segment_and_position, total_rows
from decomps.blocks.segments import checked_offsets, lengths_of, offsets_of, require_offsets
from decomps.blocks.selecting import true_positions
from decomps.core.registry import decomposition
from metas.checks import Size
from metas.ops.fbgemm.derivatives import keyed_rows


def _selected_sources(
    indices: Tensor, whole_ends: Tensor, selected_ends: Tensor, whole: Size, selected: Size | None
) -> Tensor:
    """Where each selected value lies in the whole. These ops give offsets without the first 0."""
    offsets, taken = (pad(ends.long(), 0, 1, 0) for ends in (whole_ends, selected_ends))
    require_offsets("offsets", offsets, whole)
    require_in_range("indices", indices, whole_ends.shape[0])
    available, wanted = take_rows(lengths_of(offsets), indices), lengths_of(taken)
    raise_if_any(
        (wanted < 0) | (wanted > available), "offsets must fit the rows that indices select"
    )
    return run_sources(take_rows(offsets, indices), taken, total_rows(taken, selected), whole)


@decomposition("fbgemm.jagged_index_select_2d_forward", upcast=False)
@decomposition("fbgemm.jagged_index_select_2d_forward_v2", upcast=False)
def index_select(
    values: Tensor,
    indices: Tensor,
    input_offsets: Tensor,
    output_offsets: Tensor,
    rows: Size | None = None,
) -> Tensor:
    """The rows that `indices` names, one after another."""
    if rows is not None:
        total = pad(output_offsets, 0, 1, 0)[-1]
        raise_if_any(total < rows, "num_dense_output_rows exceeds the selected values")
    return take_rows(
        values, _selected_sources(indices, input_offsets, output_offsets, values.shape[0], rows)
    )


@decomposition("fbgemm.jagged_index_add_2d_forward_v2")
def index_add_v2(
    values: Tensor,
    indices: Tensor,
    input_offsets: Tensor,
    output_offsets: Tensor,
    num_output_rows: Size,
    num_dense_input_rows: Size,
) -> Tensor:
    """Add row i of `values` to row `indices[i]` of zeros: the transpose of selecting."""
    rows = (num_output_rows, num_dense_input_rows)
    places = _selected_sources(indices, output_offsets, input_offsets, *rows)
    return add_rows(num_output_rows, places, values.narrow(0, 0, num_dense_input_rows))


@decomposition("fbgemm.jagged_index_add_2d_forward")
def index_add(*args: Any) -> Tensor:
    """As the second version, with the two counts the other way round."""
    return index_add_v2(*args[:4], *args[:3:-1])


def _copy_runs(
    starts: Tensor, lengths: Tensor, total: Size | None, values: Tensor, *weights: Tensor | None
) -> list[Tensor | None]:
    offsets = offsets_of(lengths)
    if total is not None:
        raise_if_any(offsets[-1] > total, "the given sum of lengths is too small")
    sources = run_sources(starts, offsets, total_rows(offsets, total), values.shape[0])
    return [None if t is None else take_rows(t, sources) for t in (values, *weights)]


@decomposition("fbgemm.jagged_slice", upcast=False)
def jagged_slice(
    x_values: Tensor, x_lengths: Tensor, start: Tensor, slice_length: int
) -> tuple[Tensor | None, Tensor]:
    """`row[start : start + slice_length]` for each row."""
    offsets = checked_offsets("x_lengths", x_lengths, x_values.shape[0])
    raise_if_any((start < 0) | (start > x_lengths), "start must lie within its row")
    lengths = (x_lengths - start).clamp(max=slice_length)
    return _copy_runs(offsets[:-1] + start, lengths, None, x_values)[0], lengths


@decomposition("fbgemm.jagged_slice_forward", upcast=False)
def jagged_slice_forward(
    x_values: Tensor,
    x_lengths: Tensor,
    src_start: Tensor,
    output_lengths: Tensor,
    tgt_start: Tensor,
    num_output_rows: int,
    slice_length: int,
    fill_zeros: bool,
) -> Tensor:
    """Copy at most `slice_length` values of each row, from `src_start` to `tgt_start`."""
    sources = checked_offsets("x_lengths", x_lengths, x_values.shape[0])
    targets = checked_offsets("output_lengths", output_lengths, num_output_rows)
    raise_if_any((src_start < 0) | (tgt_start < 0), "src_start and tgt_start must not be negative")
    copied = torch.minimum(x_lengths - src_start, output_lengths - tgt_start).clamp(
        max=slice_length
    )
    row, position = segment_and_position(targets, num_output_rows)
    position = position - take_rows(tgt_start, row)
    source = take_rows(sources[:-1] + src_start, row) + position
    is_copied = (position >= 0) & (position < take_rows(copied, row))
    return take_rows(x_values, or_spare(source, is_copied, x_values.shape[0]))


@decomposition("fbgemm.jagged_1d_to_truncated_values", upcast=False)
def truncated_values(values: Tensor, lengths: Tensor, max_truncated_length: int) -> Tensor | None:
    """The first `max_truncated_length` values of each row."""
    starts = checked_offsets("lengths", lengths, values.shape[0])[:-1]
    return _copy_runs(starts, lengths.clamp(max=max_truncated_length), None, values)[0]


@decomposition("fbgemm.masked_select_jagged_1d", upcast=False)
def masked_select(
    values: Tensor, lengths: Tensor, mask: Tensor, check_length: bool | None = False
) -> tuple[Tensor, Tensor]:
    """The values that `mask` keeps, and how many of them each row has."""
    offsets = checked_offsets("lengths", lengths, values.shape[0])
    raise_if_any(offsets[-1] != values.shape[0], "lengths must add up to the number of values")
    kept = lengths_of(offsets_of(mask).index_select(0, offsets))
    return values.index_select(0, true_positions(mask)), kept


@decomposition("fbgemm.keyed_jagged_index_select_dim1", upcast=False)
def keyed_index_select(
    values: Tensor,
    lengths: Tensor,
    offsets: Tensor,
    indices: Tensor,
    batch_size: Size,
    weights: Tensor | None = None,
    selected_lengths_sum: Size | None = None,
) -> list[Tensor]:
    """For every key, the rows of its batch that `indices` names."""
    require_in_range("indices", indices, batch_size)
    require_offsets("offsets", offsets, values.shape[0])
    raise_if_any(lengths_of(offsets) != lengths, "offsets must be the running sums of lengths")
    rows = keyed_rows(lengths, indices, batch_size)
    starts, selected = take_rows(offsets, rows), take_rows(lengths, rows)
    new_values, new_weights = _copy_runs(starts, selected, selected_lengths_sum, values, weights)
    return [t for t in (new_values, selected, new_weights) if t is not None]


@decomposition("fbgemm.permute_2D_sparse_data", upcast=False)
def permute_2d(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    permuted_lengths_sum: Size | None = None,
) -> tuple[Tensor | None, ...]:
    """The keys that `permute` names, each with its whole batch. Keys may repeat, or be left out."""
    require_in_range("permute", permute, lengths.shape[0])
    raise_if_any(lengths < 0, "lengths must not be negative")
    per_key = lengths.sum(1)
    starts = take_rows(checked_offsets("lengths", per_key, values.numel()), permute)
    runs = (starts, take_rows(per_key, permute), permuted_lengths_sum)
    return take_rows(lengths, permute), *_copy_runs(*runs, values.flatten(), weights)


@decomposition("fbgemm.permute_1D_sparse_data", upcast=False)
def permute_1d(permute: Tensor, lengths: Tensor, *data: Any) -> tuple[Tensor | None, ...]:
    """The rows that `permute` names."""
    columns = lengths.reshape(lengths.numel(), 1)
    permuted, *rest = permute_2d(permute, columns, *data)
    assert permuted is not None
    return permuted.flatten(), *rest
