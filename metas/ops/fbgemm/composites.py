"""FBGEMM's wrappers, in terms of the leaf ops that do the work and carry the derivatives."""

from collections.abc import Sequence

import torch
from torch import Tensor

from metas import checks
from metas.checks import Size, require
from metas.registry import composite

Offsets = Sequence[Tensor]

fbgemm = torch.ops.fbgemm
_REASON = "its own form fixes symbolic sizes"


@composite("fbgemm.jagged_to_padded_dense", replaces=_REASON)
def jagged_to_padded_dense(
    values: Tensor, offsets: Offsets, max_lengths: Sequence[Size], padding_value: float = 0.0
) -> Tensor:
    return fbgemm.jagged_to_padded_dense_forward(values, offsets, max_lengths, padding_value)


@composite("fbgemm.jagged_1d_to_dense", replaces=_REASON)
def jagged_1d_to_dense(values: Tensor, offsets: Tensor, length: Size, padding_value: int) -> Tensor:
    checks.rank("values", values, 1)
    return jagged_to_padded_dense(values, [offsets], [length], padding_value)


@composite("fbgemm.jagged_2d_to_dense", replaces=_REASON)
def jagged_2d_to_dense(values: Tensor, offsets: Tensor, max_sequence_length: Size) -> Tensor:
    return jagged_to_padded_dense(values, [offsets], [max_sequence_length])


@composite("fbgemm.stacked_jagged_1d_to_dense", replaces=_REASON)
@composite("fbgemm.stacked_jagged_2d_to_dense", replaces=_REASON)
def stacked_jagged_to_dense(
    values: Tensor,
    lengths: Tensor,
    offset_per_key: Sequence[int],
    max_lengths_per_key: Sequence[int],
    padding_value: int = 0,
) -> list[Tensor]:
    checks.rank("values", values, 1, 2)
    checks.rank("lengths", lengths, 2)
    keys = len(max_lengths_per_key)
    require(lengths.shape[0] == keys, "max_lengths_per_key must have a length for each key")
    require(len(offset_per_key) == keys + 1, "offset_per_key must have {} offsets", keys + 1)
    offsets = fbgemm.asynchronous_complete_cumsum(lengths)
    return [
        jagged_to_padded_dense(
            values[offset_per_key[key] : offset_per_key[key + 1]],
            [offsets[key]],
            [length],
            padding_value,
        )
        for key, length in enumerate(max_lengths_per_key)
    ]


@composite("fbgemm.dense_to_jagged", replaces=_REASON)
def dense_to_jagged(
    dense: Tensor, x_offsets: Offsets, total_L: Size | None = None
) -> tuple[Tensor, Offsets]:
    return fbgemm.dense_to_jagged_forward(dense, x_offsets, total_L), x_offsets


@composite("fbgemm.jagged_dense_dense_elementwise_add_jagged_output", replaces=_REASON)
def add_two(
    x_values: Tensor, x_offsets: Offsets, y_0: Tensor, y_1: Tensor
) -> tuple[Tensor, Offsets]:
    leaf = fbgemm.jagged_dense_dense_elementwise_add_jagged_output_forward
    return leaf(x_values, x_offsets, y_0, y_1), x_offsets


@composite("fbgemm.jagged_dense_elementwise_mul", replaces=_REASON)
def mul(x_values: Tensor, x_offsets: Offsets, y: Tensor) -> tuple[Tensor, Offsets]:
    return fbgemm.jagged_dense_elementwise_mul_forward(x_values, x_offsets, y), x_offsets


@composite("fbgemm.jagged_softmax", replaces=_REASON)
def softmax(values: Tensor, x_offsets: Tensor, max_L: int) -> tuple[Tensor, Tensor]:
    return fbgemm.jagged_softmax_forward(values, x_offsets, max_L), x_offsets


@composite("fbgemm.jagged_dense_bmm", replaces=_REASON)
def dense_bmm(x_values: Tensor, x_offsets: Tensor, y: Tensor, max_L: int) -> tuple[Tensor, Tensor]:
    return fbgemm.jagged_dense_bmm_forward(x_values, x_offsets, y, max_L), x_offsets


@composite("fbgemm.jagged_jagged_bmm", replaces=_REASON)
def jagged_bmm(x_values: Tensor, y_values: Tensor, x_offsets: Tensor, max_L: int) -> Tensor:
    return fbgemm.jagged_jagged_bmm_forward(x_values, y_values, x_offsets, max_L)


@composite("fbgemm.batched_dense_vec_jagged_2d_mul", replaces=_REASON)
def vec_mul(v: Tensor, a_values: Tensor, a_offsets: Tensor) -> Tensor:
    return fbgemm.batched_dense_vec_jagged_2d_mul_forward(v, a_values, a_offsets)


@composite("fbgemm.jagged_index_select", replaces=_REASON)
def index_select(
    values: Tensor, lengths: Tensor, indices: Tensor, num_dense_output_rows: int | None = None
) -> list[Tensor]:
    checks.rank("lengths", lengths, 1)
    selected = lengths.index_select(0, indices)
    offsets = (lengths.cumsum(0), selected.cumsum(0))
    leaf = fbgemm.jagged_index_select_2d_forward_v2
    return [leaf(values, indices, *offsets, num_dense_output_rows), selected]


@composite("fbgemm.permute_2D_sparse_data_input1D", replaces=_REASON)
def permute_flat_lengths(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    stride: Size,
    weights: Tensor | None = None,
    permuted_lengths_sum: Size | None = None,
) -> tuple[Tensor | None, ...]:
    lengths, *rest = fbgemm.permute_2D_sparse_data(
        permute, lengths.reshape(-1, stride), values, weights, permuted_lengths_sum
    )
    return lengths.flatten(), *rest


@composite("fbgemm.permute_pooled_embs_auto_grad", replaces=_REASON)
def permute_pooled_embs(pooled_embs: Tensor, *lists: Tensor) -> Tensor:
    return fbgemm.permute_pooled_embs(pooled_embs, *lists)
