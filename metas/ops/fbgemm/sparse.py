"""The arithmetic on lengths, offsets and permutations that keyed jagged tensors need."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from metas import checks
from metas.checks import Size, require
from metas.ops.aten.jagged import batch_size, check_indices, given_or_unbacked
from metas.ops.fbgemm.jagged import UNCHECKED
from metas.registry import meta


@meta("fbgemm.asynchronous_inclusive_cumsum", replaces=UNCHECKED)
@meta("fbgemm.asynchronous_exclusive_cumsum", replaces=UNCHECKED)
def cumsum(t_in: Tensor) -> Tensor:
    return t_in.new_empty(t_in.shape)


@meta("fbgemm.asynchronous_complete_cumsum", replaces=UNCHECKED)
def complete_cumsum(t_in: Tensor) -> Tensor:
    checks.rank("t_in", t_in, 1, 2)
    return t_in.new_empty((*t_in.shape[:-1], t_in.shape[-1] + 1))


@meta("fbgemm.expand_into_jagged_permute", replaces=UNCHECKED)
def expand_into_jagged_permute(
    permute: Tensor, input_offset: Tensor, output_offset: Tensor, output_size: Size
) -> Tensor:
    check_indices("permute", permute, permute)
    require(permute.shape[0] > 0, "permute must not be empty")
    checks.same_dtype(permute=permute, input_offset=input_offset, output_offset=output_offset)
    checks.shape("input_offset", input_offset, (permute.shape[0] + 1,))
    checks.shape("output_offset", output_offset, input_offset.shape)
    return permute.new_empty(output_size)


@meta("fbgemm.offsets_range", replaces=UNCHECKED)
def offsets_range(offsets: Tensor, range_size: Size) -> Tensor:
    check_indices("offsets", offsets, offsets)
    return offsets.new_empty(range_size)


@meta("fbgemm.lengths_range", replaces=UNCHECKED)
def lengths_range(t_in: Tensor, shape: Sequence[Size] | None = None) -> Tensor:
    check_indices("t_in", t_in, t_in)
    return t_in.new_empty(given_or_unbacked("shape", None if shape is None else math.prod(shape)))


@meta("fbgemm.segment_sum_csr", replaces=UNCHECKED)
def segment_sum_csr(batch: Size, csr_seg: Tensor, values: Tensor) -> Tensor:
    return values.new_empty(batch_size([csr_seg], values))


@meta("fbgemm.invert_permute", replaces=UNCHECKED)
def invert_permute(permute: Tensor) -> Tensor:
    check_indices("permute", permute, permute)
    return permute.new_empty(permute.shape)


@meta("fbgemm.permute_pooled_embs", any_device=["inv_permute_list"], replaces=UNCHECKED)
def permute_pooled_embs(
    pooled_embs: Tensor,
    offset_dim_list: Tensor,
    permute_list: Tensor,
    inv_offset_dim_list: Tensor,
    inv_permute_list: Tensor,
) -> Tensor:
    checks.rank("pooled_embs", pooled_embs, 2)
    checks.rank("permute_list", permute_list, 1)
    checks.shape("offset_dim_list", offset_dim_list, (permute_list.shape[0] + 1,))
    checks.dtype("permute_list", permute_list, (torch.int64,))
    checks.same_dtype(permute_list=permute_list, offset_dim_list=offset_dim_list)
    return pooled_embs.new_empty(pooled_embs.shape)
