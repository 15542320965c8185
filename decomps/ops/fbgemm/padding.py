"""Between jagged and padded tensors, and pointwise arithmetic on one of each."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from decomps.blocks.data_dependent import raise_if_any
from decomps.blocks.indexing import arange, take_rows
from decomps.blocks.jagged import slot_of_rows, to_jagged, to_padded, total_rows
from decomps.blocks.segments import checked_offsets
from decomps.core.registry import decomposition
from metas.checks import Size
from metas.outputs import on_cpu

Offsets = Sequence[Tensor]


@decomposition("fbgemm.jagged_to_padded_dense_forward", upcast=False)
def jagged_to_padded_dense(
    values: Tensor, offsets: Offsets, max_lengths: Sequence[Size], padding_value: float = 0
) -> Tensor:
    """Each row, cut or padded to `max_lengths`. The dimensions after the first merge into one."""
    return to_padded(
        values.flatten(1) if values.ndim > 2 else values, offsets, max_lengths, padding_value
    )


@decomposition("fbgemm.dense_to_jagged_forward", upcast=False)
@decomposition("fbgemm.jagged_to_padded_dense_backward", upcast=False)
def dense_to_jagged(dense: Tensor, x_offsets: Offsets, total_L: Size | None = None) -> Tensor:
    """The leading part of each padded row; 0 where a jagged row is longer."""
    return to_jagged(dense, x_offsets, total_rows(x_offsets[-1], total_L))


@decomposition("fbgemm.jagged_dense_elementwise_add", upcast=False)
def add(x_values: Tensor, x_offsets: Offsets, y: Tensor) -> Tensor:
    """x, padded with zeros or cut to the shape of y, plus y."""
    return jagged_to_padded_dense(x_values, x_offsets, y.shape[1:-1]) + y


def _dense_as_jagged(x_values: Tensor, x_offsets: Offsets, y: Tensor) -> Tensor:
    if on_cpu(y):
        raise_if_any(
            x_offsets[-1][-1] < x_values.shape[0], "offsets must end at the end of x_values"
        )
    return to_jagged(y, x_offsets, x_values.shape[0])


@decomposition("fbgemm.jagged_dense_elementwise_add_jagged_output", upcast=False)
def add_jagged_output(x_values: Tensor, x_offsets: Offsets, y: Tensor) -> tuple[Tensor, Offsets]:
    """x + y at the places of x. Where y is too short, x stays."""
    return x_values + _dense_as_jagged(x_values, x_offsets, y), x_offsets


@decomposition("fbgemm.jagged_dense_dense_elementwise_add_jagged_output_forward")
def add_two(x_values: Tensor, x_offsets: Offsets, y_0: Tensor, y_1: Tensor) -> Tensor:
    """x + y_0 + y_1 at the places of x."""
    return (
        x_values
        + _dense_as_jagged(x_values, x_offsets, y_0)
        + _dense_as_jagged(x_values, x_offsets, y_1)
    )


@decomposition("fbgemm.jagged_dense_elementwise_mul_forward", upcast=False)
def mul(x_values: Tensor, x_offsets: Offsets, y: Tensor) -> Tensor:
    """x y at the places of x. Where y is too short, x * 0."""
    return x_values * _dense_as_jagged(x_values, x_offsets, y)


@decomposition("fbgemm.jagged_dense_elementwise_mul_backward", upcast=False)
def mul_backward(
    grad_output: Tensor, x_offsets: Offsets, y: Tensor, x_values: Tensor
) -> tuple[Tensor, Tensor]:
    """grad y for x, and grad x, padded, for y. Where y is too short, x gets exactly 0."""
    slots = y.flatten(0, -2)
    slot = slot_of_rows(x_offsets, x_values.shape[0], y.shape[1:-1])
    grad_x = torch.where((slot < slots.shape[0])[:, None], grad_output * take_rows(slots, slot), 0)
    return grad_x, to_padded(grad_output * x_values, x_offsets, y.shape[1:-1])


@decomposition("fbgemm.pack_segments", upcast=False)
def pack_segments(t_in: Tensor, lengths: Tensor, max_length: Size, fill: float = 0) -> Tensor:
    """Each row, cut or padded to `max_length`."""
    return to_padded(t_in, [checked_offsets("lengths", lengths, t_in.shape[0])], [max_length], fill)


@decomposition("fbgemm.pack_segments_v2", upcast=False)
def pack_segments_v2(
    t_in: Tensor,
    lengths: Tensor,
    max_length: Size,
    pad_minf: bool = False,
    return_presence_mask: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """As `pack_segments`, with a choice of padding, and a mask of the places that hold values."""
    packed = pack_segments(t_in, lengths, max_length, -math.inf if pad_minf else 0)
    return packed, arange(max_length, lengths) < lengths[:, None] if return_presence_mask else None


@decomposition("fbgemm.pack_segments_backward", upcast=False)
def pack_segments_backward(
    data: Tensor, lengths: Tensor, total_length: Size, max_length: Size
) -> Tensor:
    """Unpack the rows. Values that packing cut off get 0."""
    return to_jagged(data, [checked_offsets("lengths", lengths, total_length)], total_length)
