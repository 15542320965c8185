"""Selecting, slicing and permuting the rows of jagged tensors."""

from typing import Any

import torch
from torch import Tensor

from metas import checks
from metas.checks import Size, require
from metas.ops.aten.jagged import check_indices, given_or_unbacked
from metas.ops.fbgemm.jagged import UNCHECKED
from metas.outputs import on_cpu, unbacked_size
from metas.registry import meta


def _check_selection(values: Tensor, indices: Tensor, selected: Tensor, whole: Tensor) -> None:
    checks.rank("values", values, 2)
    check_indices("indices", indices, values)
    for offsets in (selected, whole):
        check_indices("offsets", offsets, values)
    checks.shape("the offsets of the selected rows", selected, indices.shape)


@meta("fbgemm.jagged_index_select_2d_forward", replaces=UNCHECKED)
@meta("fbgemm.jagged_index_select_2d_forward_v2", replaces="ignores the given row count")
def index_select(
    values: Tensor,
    indices: Tensor,
    input_offsets: Tensor,
    output_offsets: Tensor,
    rows: Size | None = None,
) -> Tensor:
    _check_selection(values, indices, output_offsets, input_offsets)
    return values.new_empty((given_or_unbacked("num_dense_output_rows", rows), values.shape[1]))


@meta("fbgemm.jagged_index_add_2d_forward_v2", replaces=UNCHECKED)
def index_add_v2(
    values: Tensor,
    indices: Tensor,
    input_offsets: Tensor,
    output_offsets: Tensor,
    num_output_rows: Size,
    num_dense_input_rows: Size,
) -> Tensor:
    _check_selection(values, indices, input_offsets, output_offsets)
    require(num_dense_input_rows >= 0, "num_dense_input_rows must not be negative")
    require(num_dense_input_rows <= values.shape[0], "num_dense_input_rows exceeds the values")
    return values.new_empty((num_output_rows, values.shape[1]))


@meta("fbgemm.jagged_index_add_2d_forward", replaces=UNCHECKED)
def index_add(*args: Any) -> Tensor:
    return index_add_v2(*args[:4], *args[:3:-1])  # the two counts come the other way round


def _check_flat(values: Tensor, **per_row: Tensor) -> None:
    checks.rank("values", values, 1)
    first = next(iter(per_row.values()))
    for name, tensor in per_row.items():
        check_indices(name, tensor, values)
        checks.shape(name, tensor, first.shape)


@meta("fbgemm.jagged_slice", replaces=UNCHECKED)
def jagged_slice(
    x_values: Tensor, x_lengths: Tensor, start: Tensor, slice_length: int
) -> tuple[Tensor, Tensor]:
    _check_flat(x_values, x_lengths=x_lengths, start=start)
    require(slice_length >= 0, "slice_length must not be negative, got {}", slice_length)
    return x_values.new_empty(unbacked_size("the number of values")), x_lengths - start


@meta("fbgemm.jagged_slice_forward", replaces=UNCHECKED)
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
    starts = {"src_start": src_start, "tgt_start": tgt_start}
    _check_flat(x_values, x_lengths=x_lengths, output_lengths=output_lengths, **starts)
    return x_values.new_empty(num_output_rows)


@meta("fbgemm.jagged_1d_to_truncated_values", replaces=UNCHECKED)
def truncated_values(values: Tensor, lengths: Tensor, max_truncated_length: int) -> Tensor:
    _check_flat(values, lengths=lengths)
    require(max_truncated_length >= 0, "max_truncated_length must not be negative")
    return values.new_empty(unbacked_size("the number of values"))


@meta("fbgemm.masked_select_jagged_1d", replaces=UNCHECKED)
def masked_select(
    values: Tensor, lengths: Tensor, mask: Tensor, check_length: bool | None = False
) -> tuple[Tensor, Tensor]:
    _check_flat(values, lengths=lengths)
    checks.dtype("mask", mask, (torch.bool,))
    checks.shape("mask", mask, values.shape)
    return values.new_empty(unbacked_size("the number of values")), lengths.new_empty(lengths.shape)


@meta("fbgemm.keyed_jagged_index_select_dim1", replaces=UNCHECKED)
def keyed_index_select(
    values: Tensor,
    lengths: Tensor,
    offsets: Tensor,
    indices: Tensor,
    batch_size: Size,
    weights: Tensor | None = None,
    selected_lengths_sum: Size | None = None,
) -> list[Tensor]:
    _check_flat(values, lengths=lengths)
    check_indices("offsets", offsets, values)
    check_indices("indices", indices, values)
    checks.shape("offsets", offsets, (lengths.shape[0] + 1,))
    require(batch_size > 0, "batch_size must be positive, got {}", batch_size)
    require(lengths.shape[0] % batch_size == 0, "lengths must hold batch_size rows for each key")
    total = given_or_unbacked("selected_lengths_sum", selected_lengths_sum)
    rows = lengths.shape[0] // batch_size * indices.shape[0]
    if weights is None:
        return [values.new_empty(total), lengths.new_empty(rows)]
    checks.shape("weights", weights, values.shape)
    return [values.new_empty(total), lengths.new_empty(rows), weights.new_empty(total)]


@meta("fbgemm.permute_1D_sparse_data", fixed={"is_flat": True}, replaces=UNCHECKED)
@meta("fbgemm.permute_2D_sparse_data", replaces=UNCHECKED)
def permute_sparse_data(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    total: Size | None = None,
    *,
    is_flat: bool = False,
) -> tuple[Tensor, Tensor, Tensor | None]:
    if not is_flat:
        checks.rank("lengths", lengths, 2)
    checks.rank("permute", permute, 1)
    takes_int64 = is_flat and not on_cpu(values)
    checks.dtype("permute", permute, checks.INDICES if takes_int64 else (torch.int32,))
    checks.dtype("lengths", lengths, checks.INDICES)
    checks.same_device(values=values, permute=permute, lengths=lengths, weights=weights)
    total = given_or_unbacked("permuted_lengths_sum", total)
    if weights is not None:
        checks.shape("weights", weights, (values.numel(), *weights.shape[1:]))
        weights = weights.new_empty((total, *weights.shape[1:]))
    permuted_lengths = lengths.new_empty(
        (permute.shape[0], *(() if is_flat else lengths.shape[1:]))
    )
    return permuted_lengths, values.new_empty(total), weights
