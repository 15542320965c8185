"""Embeddings and embedding bags."""

import math

import torch
from torch import Tensor

from decomps.blocks.data_dependent import outside, raise_if_any, require_in_range
from decomps.blocks.indexing import (
    add_rows,
    arange,
    count,
    or_spare,
    pad,
    reduce_into,
    select_rows,
    take_rows,
)
from decomps.blocks.precision import upcast
from decomps.blocks.segments import last_started, reduce_segments, require_offsets
from decomps.core.diagnostics import Declined
from decomps.core.registry import decomposition
from metas.checks import Size, current_op, guard_or_false
from metas.ops.aten.embedding import MAX, MEAN, SUM, takes_fast_path
from metas.outputs import on_cpu


def _look_up(weight: Tensor, indices: Tensor) -> Tensor:
    require_in_range("indices", indices, weight.shape[0])
    return select_rows(weight, indices.flatten())


@decomposition("aten.embedding", upcast=False)
def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """`weight[indices]`. A negative index is an error; it does not count from the end."""
    return _look_up(weight, indices).view(*indices.shape, weight.shape[1])


def _sum_per_weight(
    rows: Tensor, indices: Tensor, num_weights: Size, padding_idx: int, by_frequency: bool
) -> Tensor:
    used = ~outside(indices, num_weights) & (indices != padding_idx)
    slots = or_spare(indices.long(), used, num_weights)
    if by_frequency:
        rows = rows / take_rows(count(num_weights, slots), slots, fill=1)[:, None]
    return add_rows(num_weights, slots, rows)


@decomposition("aten.embedding_dense_backward", replaces="accepts bad indices and gradient shapes")
def embedding_dense_backward(
    grad_output: Tensor,
    indices: Tensor,
    num_weights: Size,
    padding_idx: int,
    scale_grad_by_freq: bool,
) -> Tensor:
    """Row w is the sum, or by frequency the mean, of the gradients of the places that hold w.

    As in the kernel, an index that names no row adds to none.
    """
    if scale_grad_by_freq and not (grad_output.is_floating_point() or grad_output.is_complex()):
        raise Declined("the kernel truncates 1 / frequency for an integer gradient")
    rows = grad_output.reshape(indices.numel(), grad_output.shape[-1])
    return _sum_per_weight(rows, indices.flatten(), num_weights, padding_idx, scale_grad_by_freq)


@decomposition("aten.embedding_renorm", upcast=False)
def embedding_renorm(self: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    """Scale each named row whose norm exceeds `max_norm` by max_norm / (norm + 1e-7)."""
    indices = indices.flatten().long()
    indices = torch.where(indices < 0, indices + self.shape[0], indices)
    rows = upcast(_look_up(self, indices))
    norms = torch.linalg.vector_norm(rows, norm_type, dim=1, keepdim=True)
    rows = torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return self.index_put((indices,), rows.to(self.dtype))


def _bag_of_indices(offsets: Tensor, total: Size, bags: Size, honour_last: bool) -> Tensor:
    """Indices after the last offset join the last bag, or with `honour_last` the spare slot."""
    bag = last_started(offsets if honour_last else offsets[:bags], total)
    return or_spare(bag, bag >= 0, bags)


def _first_maximum(rows: Tensor, bag: Tensor, bags: Size) -> Tensor:
    """The position of each bag's first maximum. A NaN wins only if it is first in its bag."""
    total = rows.shape[0]
    position = arange(total, rows)
    first = reduce_into(bags, 0, bag, position, "amin", total)
    is_first = (take_rows(first, bag) == position)[:, None]
    ranks = torch.where(rows.isnan(), torch.where(is_first, math.inf, -math.inf), rows)
    peak = reduce_into(bags, 0, bag, ranks, "amax", -math.inf)
    winners = or_spare(position[:, None], ranks == take_rows(peak, bag), total)
    return reduce_into(bags, 0, bag, winners, "amin", total)


@decomposition("aten._embedding_bag", upcast=False, fixed={"for_training": True})
@decomposition("aten._embedding_bag_forward_only", upcast=False, fixed={"for_training": False})
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = SUM,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
    *,
    for_training: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The sum, mean or first maximum of each bag's rows, less padding. An empty bag gives 0."""
    if indices.ndim != 1:
        raise Declined("2-D indices have no defined meaning here; F.embedding_bag flattens them")
    total, bags = indices.shape[0], offsets.shape[0] - int(include_last_offset)
    raise_if_any(offsets[:1] != 0, "offsets must start at 0")
    require_offsets("offsets", offsets, total)
    is_fast = mode != MAX and takes_fast_path(weight, per_sample_weights, padding_idx)
    if is_fast and mode == MEAN and include_last_offset:
        # The kernel would count the indices after the last offset, but not add them.
        raise_if_any(offsets[-1:] != total, "the last of offsets must be the number of indices")

    offset2bag = _bag_of_indices(offsets, total, bags, honour_last=is_fast)
    bag = or_spare(offset2bag, indices != padding_idx, bags) if padding_idx >= 0 else offset2bag
    rows = upcast(_look_up(weight, indices))

    def per_bag(terms: Tensor) -> Tensor:
        if padding_idx >= 0:
            return add_rows(bags, bag, terms)
        return reduce_segments(bags, offsets if is_fast else offsets[:bags], bag, terms)

    bag_size = per_bag(torch.ones_like(bag, dtype=torch.int64))
    if per_sample_weights is not None:
        rows = rows * upcast(per_sample_weights)[:, None]
    if mode == MAX:
        winners = _first_maximum(rows, bag, bags)
        output = pad(rows, 0, 0, 1).gather(0, winners)
        max_indices = take_rows(indices, winners, fill=0 if on_cpu(weight) else -1)
    else:
        output = per_bag(rows)
    if mode == MEAN:
        output = output / bag_size.clamp(min=1)[:, None]

    if include_last_offset and not (on_cpu(weight) and (for_training or mode != SUM)):
        bag_size = pad(bag_size, 0, 0, 1)
    if on_cpu(weight) and mode == SUM:
        bag_size = torch.zeros_like(bag_size)
    if mode != MAX:
        max_indices = bag_size if on_cpu(weight) else bag_size[:0]
    return output, offset2bag[:0] if is_fast and mode == SUM else offset2bag, bag_size, max_indices


def recover_bags(offsets: Tensor, offset2bag: Tensor, total: Size, bags: Size) -> Tensor:
    """An empty `offset2bag` tells that the forward took the fast path."""
    require_offsets("offsets", offsets, total)
    return _bag_of_indices(
        offsets, total, bags, honour_last=guard_or_false(offset2bag.numel() == 0)
    )


@decomposition("aten._embedding_bag_backward")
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
    """The dense backward, with each index's bag found from `offsets`."""
    bag = recover_bags(offsets, offset2bag, indices.shape[0], grad.shape[0])
    options = (num_weights, scale_grad_by_freq, mode, per_sample_weights, padding_idx)
    return embedding_bag_dense_backward(grad, indices, bag, bag_size, maximum_indices, *options)


@decomposition("aten._embedding_bag_dense_backward")
def embedding_bag_dense_backward(
    grad: Tensor,
    indices: Tensor,
    offset2bag: Tensor,
    bag_size: Tensor,
    maximum_indices: Tensor,
    num_weights: Size,
    scale_grad_by_freq: bool,
    mode: int,
    per_sample_weights: Tensor | None,
    padding_idx: int = -1,
) -> Tensor:
    """Each index gets its share of its bag's gradient; in max mode, the winner gets it all."""
    if mode != MAX and guard_or_false(offset2bag.shape[0] != indices.shape[0]):
        raise Declined("offset2bag must name the bag of every index")
    if current_op() is torch.ops.aten._embedding_bag_dense_backward.default and mode != MAX:
        require_in_range("offset2bag", offset2bag, grad.shape[0] + 1)
    bag_size = bag_size[: grad.shape[0], None]
    if mode == MAX:
        winners = or_spare(maximum_indices.long(), bag_size > 0, num_weights)
        return reduce_into(num_weights, 0, winners, grad)
    require_in_range("indices", indices, num_weights)
    rows = take_rows(grad / bag_size.clamp(min=1) if mode == MEAN else grad, offset2bag)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    return _sum_per_weight(rows, indices, num_weights, padding_idx, scale_grad_by_freq)


@decomposition("aten._embedding_bag_per_sample_weights_backward", upcast=False)
def embedding_bag_per_sample_weights_backward(
    grad: Tensor,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    offset2bag: Tensor,
    mode: int,
    padding_idx: int = -1,
) -> Tensor:
    """The dot product of each index's row with its bag's gradient; 0 for padding."""
    bag = recover_bags(offsets, offset2bag, indices.shape[0], grad.shape[0])
    products = upcast(take_rows(grad, bag)) * upcast(_look_up(weight, indices))
    return torch.where(indices == padding_idx, 0, products.sum(1))
