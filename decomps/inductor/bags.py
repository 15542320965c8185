"""The backward of a bag is a bag: each weight sums the gradients of the bags that hold it.

So a counting sort turns the scatter into a gather, which the forward kernel runs on all threads,
and which writes the gradient once, from start to end. Short rows are added directly, as that takes
one thread no longer than the sort would.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor.lowering import register_lowering
from torch._inductor.virtualized import ops

from decomps.aten.nn.embedding import recover_bags
from decomps.blocks.indexing import add_rows, count, or_spare, pad, take_rows
from decomps.blocks.segments import offsets_of
from decomps.blocks.values import outside, require_in_range
from decomps.core.entry import Declined
from decomps.inductor.policy import hint
from decomps.inductor.rows import define, lower_realized, realized
from decomps.inductor.scatters import InOrder, scatter_into
from metas.aten.embedding import MAX, MEAN
from metas.checks import FULL_FLOATS, Size, guard_or_false

_SHORT_ROW = 32
_deal = define("deal(Tensor slots, Tensor keys) -> Tensor", lambda slots, _: slots.shape)


@register_lowering(_deal, type_promotion_kind=None)
def _lower_deal(slots: Any, keys: Any) -> Any:
    """`slots[k]` names the next free slot for the key k; each position goes into that slot."""
    slots = lower_realized(slots)
    (size,), load_key, load_slot = slots.get_size(), keys.make_loader(), slots.make_loader()

    def additions(at: Sequence[Any]) -> list[tuple[Any, Any]]:
        key = ops.indirect_indexing(load_key(at), size, check=False, wrap_neg=False)
        free = ops.indirect_indexing(load_slot([key]), size, check=False, wrap_neg=False)
        return [([key], ops.constant(1, torch.int64)), ([free], ops.index_expr(at[0], torch.int64))]

    return scatter_into(slots, keys.get_size(), additions, InOrder)


def _sorted_by_key(keys: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    """The stable order of `keys`, which lie in [0, size], and where each key starts in it."""
    starts = realized(offsets_of(count(size, keys)))
    return _deal(pad(starts + (size + 1), 0, 0, keys.shape[0]), keys)[size + 1 :], starts


def _sums_by_weight(
    grad: Tensor,
    row: Tensor | None,
    indices: Tensor,
    shares: Tensor | None,
    num_weights: Size,
    padding_idx: int,
    by_frequency: bool,
) -> Tensor:
    """For each weight, the sum of `shares[i] grad[row[i]]` over the places i that hold it.

    Without `row`, each place has its own.
    """
    is_used = ~outside(indices, num_weights) & (indices != padding_idx)
    is_used = is_used if row is None else is_used & (row < grad.shape[0])
    keys = realized(or_spare(indices.long(), is_used, num_weights))
    if by_frequency:
        counts = take_rows(realized(count(num_weights, keys)), keys, fill=1)
        counts = counts.to(torch.promote_types(grad.dtype, torch.float32))
        shares = (1 / counts if shares is None else shares / counts).to(grad.dtype)
    if grad.dtype in FULL_FLOATS and hint(grad.shape[1]) <= _SHORT_ROW:
        rows = grad if row is None else take_rows(grad, row)
        return add_rows(
            num_weights, keys, rows if shares is None else rows * realized(shares)[:, None]
        )
    order, starts = _sorted_by_key(keys, num_weights)
    return torch.ops.aten._embedding_bag_forward_only(
        grad.contiguous(),
        (order if row is None else take_rows(row, order)).clamp(max=grad.shape[0] - 1),
        starts,
        per_sample_weights=None if shares is None else take_rows(shares, order),
    )[0][:num_weights]


def _require_floats(grad: Tensor) -> None:
    if not (grad.is_floating_point() and guard_or_false(grad.numel() > 0)):
        raise Declined("the bag kernel needs a row of floats")


def embedding_dense_backward(
    grad_output: Tensor,
    indices: Tensor,
    num_weights: Size,
    padding_idx: int,
    scale_grad_by_freq: bool,
) -> Tensor:
    """A sum bag for every weight, over the rows of `grad_output`."""
    _require_floats(grad_output)
    grad = grad_output.reshape(indices.numel(), grad_output.shape[-1])
    options = (num_weights, padding_idx, scale_grad_by_freq)
    return _sums_by_weight(grad, None, indices.flatten(), None, *options)


def embedding_bag_backward(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    offset2bag: Tensor,
    bag_size: Tensor,
    maximum_indices: Tensor,
    num_weights: Size,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    padding_idx: int = -1,
) -> Tensor:
    """A sum bag for every weight, over the rows of `grad`."""
    _require_floats(grad)
    if mode == MAX:
        raise Declined("only sums and means have a form for Inductor")
    require_in_range("indices", indices, num_weights)
    bags = grad.shape[0]
    bag = recover_bags(offsets, offset2bag, indices.shape[0], bags)
    if mode == MEAN:
        grad = grad / bag_size[:bags, None].clamp(min=1)
    options = (num_weights, padding_idx, scale_grad_by_freq)
    return _sums_by_weight(grad, bag, indices, per_sample_weights, *options)
