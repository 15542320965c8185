"""Padding, arithmetic and products on jagged tensors."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from metas import checks
from metas.checks import Size, require
from metas.ops.aten.jagged import batch_size, check_batch, given_or_unbacked, padded_shape
from metas.ops.fbgemm import LIBRARY
from metas.registry import meta

UNCHECKED = "FBGEMM's is missing, or accepts bad arguments"

Offsets = Sequence[Tensor]


@meta("fbgemm.jagged_to_padded_dense_forward", replaces=UNCHECKED)
def jagged_to_padded_dense(
    values: Tensor, offsets: Offsets, max_lengths: Sequence[Size], padding_value: float = 0
) -> Tensor:
    width = [math.prod(values.shape[1:])] if values.ndim > 1 else []
    return values.new_empty((*padded_shape(values, offsets, max_lengths), *width))


@meta("fbgemm.jagged_to_padded_dense_backward", replaces=UNCHECKED)
def jagged_to_padded_dense_backward(grad_output: Tensor, offsets: Offsets, total_L: Size) -> Tensor:
    checks.rank("grad_output", grad_output, len(offsets) + 1, len(offsets) + 2)
    check_batch("grad_output", grad_output, offsets)
    return grad_output.new_empty((total_L, *grad_output.shape[len(offsets) + 1 :]))


def _check_dense(name: str, dense: Tensor, offsets: Offsets) -> None:
    checks.rank(name, dense, len(offsets) + 2)
    check_batch(name, dense, offsets)


@meta("fbgemm.dense_to_jagged_forward", replaces=UNCHECKED)
def dense_to_jagged(dense: Tensor, x_offsets: Offsets, total_L: Size | None = None) -> Tensor:
    _check_dense("dense", dense, x_offsets)
    return dense.new_empty((given_or_unbacked("total_L", total_L), dense.shape[-1]))


@meta("fbgemm.jagged_dense_elementwise_add", replaces=UNCHECKED)
def add(x_values: Tensor, x_offsets: Offsets, y: Tensor) -> Tensor:
    checks.rank("y", y, len(x_offsets) + 2)
    padded = jagged_to_padded_dense(x_values, x_offsets, y.shape[1:-1])
    checks.broadcast(x_values=padded.shape, y=y.shape)
    return padded + y


def _jagged_result(x_values: Tensor, x_offsets: Offsets, **operands: Tensor) -> Tensor:
    checks.rank("x_values", x_values, 2)
    for name, dense in operands.items():
        _check_dense(name, dense, x_offsets)
        gathered = dense.new_empty((x_values.shape[0], dense.shape[-1]))
        checks.broadcast(x_values=x_values.shape, **{name: gathered.shape})
        x_values = x_values + gathered
    return x_values


@meta("fbgemm.jagged_dense_elementwise_add_jagged_output", replaces=UNCHECKED)
def add_jagged_output(
    x_values: Tensor, x_offsets: Offsets, y: Tensor
) -> tuple[Tensor, list[Tensor]]:
    # FBGEMM's kernel returns its input offsets, which torch forbids; our own kernel copies them.
    offsets = x_offsets if LIBRARY.is_installed() else map(torch.empty_like, x_offsets)
    return _jagged_result(x_values, x_offsets, y=y), list(offsets)


@meta("fbgemm.jagged_dense_dense_elementwise_add_jagged_output_forward", replaces=UNCHECKED)
def add_two(x_values: Tensor, x_offsets: Offsets, y_0: Tensor, y_1: Tensor) -> Tensor:
    return _jagged_result(x_values, x_offsets, y_0=y_0, y_1=y_1)


@meta("fbgemm.jagged_dense_elementwise_mul_forward", replaces=UNCHECKED)
def mul(x_values: Tensor, x_offsets: Offsets, y: Tensor) -> Tensor:
    return _jagged_result(x_values, x_offsets, y=y)


@meta("fbgemm.jagged_dense_elementwise_mul_backward", replaces=UNCHECKED)
def mul_backward(
    grad_output: Tensor, x_offsets: Offsets, y: Tensor, x_values: Tensor
) -> tuple[Tensor, Tensor]:
    _check_dense("y", y, x_offsets)
    checks.rank("x_values", x_values, 2)
    checks.shape("x_values", x_values, (x_values.shape[0], y.shape[-1]))
    checks.shape("grad_output", grad_output, x_values.shape)
    checks.same_dtype(x_values=x_values, grad_output=grad_output, y=y)
    return x_values.new_empty(x_values.shape), y.new_empty(y.shape)


def _check_rows(offsets: Tensor, **matrices: Tensor) -> Size:
    """Check floating-point values with one jagged dimension, and return the batch size."""
    first = next(iter(matrices.values()))
    for name, matrix in matrices.items():
        checks.rank(name, matrix, 2)
        if not checks.guard_or_false(matrix.shape[0] == 0):
            checks.kernel_dtype(name, matrix)
        checks.shape(name, matrix, (first.shape[0], matrix.shape[1]))
    checks.same_dtype(**matrices)
    return batch_size([offsets], first)


@meta("fbgemm.jagged_softmax_forward", replaces=UNCHECKED)
def softmax(values: Tensor, x_offsets: Tensor, max_L: int) -> Tensor:
    _check_rows(x_offsets, values=values)
    return torch.empty_like(values)


@meta("fbgemm.jagged_softmax_backward", replaces=UNCHECKED)
def softmax_backward(grad_output: Tensor, output: Tensor, x_offsets: Tensor, max_L: int) -> Tensor:
    _check_rows(x_offsets, grad_output=grad_output, output=output)
    checks.shape("grad_output", grad_output, output.shape)
    return torch.empty_like(grad_output)


@meta("fbgemm.jagged_dense_bmm_forward", replaces=UNCHECKED)
def dense_bmm(x_values: Tensor, x_offsets: Tensor, y: Tensor, max_L: int) -> Tensor:
    batch = _check_rows(x_offsets, x_values=x_values)
    checks.rank("y", y, 3)
    checks.shape("y", y, (batch, x_values.shape[1], y.shape[2]))
    checks.same_dtype(x_values=x_values, y=y)
    return x_values.new_empty((x_values.shape[0], y.shape[2]))


@meta("fbgemm.jagged_jagged_bmm_forward", replaces=UNCHECKED)
def jagged_bmm(x_values: Tensor, y_values: Tensor, x_offsets: Tensor, max_L: int) -> Tensor:
    batch = _check_rows(x_offsets, x_values=x_values, y_values=y_values)
    return x_values.new_empty((batch, x_values.shape[1], y_values.shape[1]))


def head_count(v: Tensor, a_offsets: Tensor) -> Size:
    batch = a_offsets.shape[0] - 1
    return 1 if checks.guard_or_false(batch == 0) else v.shape[0] // batch


@meta("fbgemm.batched_dense_vec_jagged_2d_mul_forward", replaces=UNCHECKED)
def vec_mul(v: Tensor, a_values: Tensor, a_offsets: Tensor) -> Tensor:
    batch = _check_rows(a_offsets, a_values=a_values)
    checks.rank("v", v, 2)
    checks.same_dtype(a_values=a_values, v=v)
    heads = head_count(v, a_offsets)
    text = "v must have the same number of rows for each of a batch of {}, got {}"
    require(heads > 0 and heads * batch == v.shape[0], text, batch, v.shape[0])
    require(a_values.shape[1] % heads == 0, "the width of a_values must be a multiple of the heads")
    return v.new_empty((v.shape[0], a_values.shape[1] // heads))


@meta("fbgemm.batched_dense_vec_jagged_2d_mul_backward", replaces=UNCHECKED)
def vec_mul_backward(
    grad_output: Tensor, v: Tensor, a_values: Tensor, a_offsets: Tensor
) -> tuple[Tensor, Tensor]:
    checks.shape("grad_output", grad_output, vec_mul(v, a_values, a_offsets).shape)
    checks.same_dtype(v=v, grad_output=grad_output)
    return torch.empty_like(v), torch.empty_like(a_values)


@meta("fbgemm.pack_segments", replaces=UNCHECKED)
def pack_segments(t_in: Tensor, lengths: Tensor, max_length: Size) -> Tensor:
    require(t_in.ndim > 0, "t_in must not be 0-D")
    checks.rank("lengths", lengths, 1)
    checks.dtype("lengths", lengths, checks.INDICES)
    require(max_length > 0, "max_length must be positive, got {}", max_length)
    return t_in.new_empty((lengths.shape[0], max_length, *t_in.shape[1:]))


@meta("fbgemm.pack_segments_v2", replaces=UNCHECKED)
def pack_segments_v2(
    t_in: Tensor,
    lengths: Tensor,
    max_length: Size,
    pad_minf: bool = False,
    return_presence_mask: bool = False,
) -> tuple[Tensor, Tensor | None]:
    require(t_in.is_floating_point() or not pad_minf, "pad_minf needs a floating-point t_in")
    packed = pack_segments(t_in, lengths, max_length)
    mask = packed.new_empty(packed.shape[:2], dtype=torch.bool)
    return packed, mask if return_presence_mask else None


@meta("fbgemm.pack_segments_backward", replaces=UNCHECKED)
def pack_segments_backward(
    data: Tensor, lengths: Tensor, total_length: Size, max_length: Size
) -> Tensor:
    checks.rank("lengths", lengths, 1)
    checks.dtype("lengths", lengths, checks.INDICES)
    checks.shape("data", data, (lengths.shape[0], max_length, *data.shape[2:]))
    return data.new_empty((total_length, *data.shape[2:]))
