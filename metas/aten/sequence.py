"""Packing sequences."""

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
