"""Packing sequences, and splitting them into heads."""

import torch
from torch import Tensor

from metas import checks
from metas.checks import require
from metas.outputs import opt_in_unbacked_size
from metas.registry import meta

Pair = tuple[Tensor, Tensor]


@meta(
    "aten._pack_padded_sequence", replaces="wrong shapes, and gives batch_sizes the input's dtype"
)
def pack_padded_sequence(input: Tensor, lengths: Tensor, batch_first: bool) -> Pair:
    require(input.ndim >= 2 and input.numel() > 0, "input must be at least 2-D, and not empty")
    checks.shape("lengths", lengths, (input.shape[0 if batch_first else 1],))
    checks.dtype("lengths", lengths, (torch.int64,))
    rows, longest = (opt_in_unbacked_size() for _ in range(2))
    return input.new_empty((rows, *input.shape[2:])), lengths.new_empty(longest)


@meta("aten._transform_bias_rescale_qkv")
def split_heads(qkv: Tensor, qkv_bias: Tensor, num_heads: int) -> tuple[Tensor, ...]:
    batch, length, width = qkv.shape
    require(width % (3 * num_heads) == 0, "the width of qkv must be a multiple of 3 num_heads")
    return tuple(qkv.new_empty((batch, num_heads, length, width // (3 * num_heads))) for _ in "qkv")
