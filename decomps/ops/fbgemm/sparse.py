"""The arithmetic on lengths, offsets and permutations that keyed jagged tensors need."""

import math
from collections.abc import Sequence

from torch import Tensor

from decomps.blocks.data_dependent import raise_if_any, require_in_range
from decomps.blocks.indexing import add_rows, arange, count, pad, take_rows
from decomps.blocks.jagged import run_sources, segment_and_position, total_rows
from decomps.blocks.segments import lengths_of, offsets_of, require_offsets, segment_of_rows
from decomps.core.registry import decomposition
from metas.checks import Size


@decomposition("fbgemm.asynchronous_inclusive_cumsum")
def inclusive_cumsum(t_in: Tensor) -> Tensor:
    """Running sums over all elements, whatever the rank."""
    return t_in.flatten().cumsum(0).view(t_in.shape)


@decomposition("fbgemm.asynchronous_exclusive_cumsum")
def exclusive_cumsum(t_in: Tensor) -> Tensor:
    """The sum of all earlier elements, whatever the rank."""
    return offsets_of(t_in.flatten())[:-1].view(t_in.shape)


@decomposition("fbgemm.asynchronous_complete_cumsum")
def complete_cumsum(t_in: Tensor) -> Tensor:
    """0, then the running sums, along the last dimension."""
    return offsets_of(t_in)


@decomposition("fbgemm.expand_into_jagged_permute")
def expand_into_jagged_permute(
    permute: Tensor, input_offset: Tensor, output_offset: Tensor, output_size: Size
) -> Tensor:
    """From a permutation of runs to that of their elements."""
    require_in_range("permute", permute, permute.shape[0])
    require_offsets("output_offset", output_offset, output_size)
    return run_sources(take_rows(input_offset, permute), output_offset, output_size, 0)


@decomposition("fbgemm.offsets_range")
def offsets_range(offsets: Tensor, range_size: Size) -> Tensor:
    """0, 1, 2, ..., starting again at each offset."""
    complete = pad(offsets.long(), 0, 0, 1, range_size)
    require_offsets("offsets", complete, range_size)
    raise_if_any(complete[0] != 0, "offsets must start at 0")
    return segment_and_position(complete, range_size)[1]


@decomposition("fbgemm.lengths_range")
def lengths_range(t_in: Tensor, shape: Sequence[Size] | None = None) -> Tensor:
    """`range(n)` for each length n, one after another."""
    raise_if_any(t_in < 0, "t_in must not be negative")
    offsets = offsets_of(t_in)
    size = total_rows(offsets, None if shape is None else math.prod(shape))
    raise_if_any(offsets[-1] != size, "shape must hold as many elements as t_in adds up to")
    return segment_and_position(offsets, size)[1]


@decomposition("fbgemm.segment_sum_csr")
def segment_sum_csr(batch_size: Size, csr_seg: Tensor, values: Tensor) -> Tensor:
    """The sum of each segment; `csr_seg` counts in units of `batch_size` values."""
    offsets, total = csr_seg.long() * batch_size, values.numel()
    require_offsets("csr_seg", offsets, total)
    return add_rows(offsets.shape[0] - 1, segment_of_rows(offsets, total), values.flatten())


@decomposition("fbgemm.invert_permute")
def invert_permute(permute: Tensor) -> Tensor:
    """`result[permute[i]] = i`."""
    size = permute.shape[0]
    require_in_range("permute", permute, size)
    raise_if_any(count(size, permute) != 1, "permute must not repeat an index")
    return add_rows(size, permute, arange(size, permute))


@decomposition("fbgemm.permute_pooled_embs", upcast=False)
def permute_pooled_embs(
    pooled_embs: Tensor,
    offset_dim_list: Tensor,
    permute_list: Tensor,
    inv_offset_dim_list: Tensor,
    inv_permute_list: Tensor,
) -> Tensor:
    """Reorder the blocks of columns that `offset_dim_list` marks."""
    width = pooled_embs.shape[1]
    require_in_range("permute_list", permute_list, permute_list.shape[0])
    require_offsets("offset_dim_list", offset_dim_list, width)
    offsets = offsets_of(take_rows(lengths_of(offset_dim_list), permute_list))
    raise_if_any(offsets[-1] != width, "permute_list must select as many columns as there are")
    columns = run_sources(take_rows(offset_dim_list, permute_list), offsets, width, 0)
    return pooled_embs.index_select(1, columns.to(pooled_embs.device))
