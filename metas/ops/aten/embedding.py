"""Embeddings and embedding bags."""

import functools
from typing import Any

import torch
from torch import Tensor

from metas import checks
from metas.checks import Size, require
from metas.outputs import on_cpu
from metas.registry import meta

SUM, MEAN, MAX = range(3)


@meta("aten.embedding", replaces="refuses bad arguments with AssertionError")
def embedding(weight: Tensor, indices: Tensor, *_: Any) -> Tensor:
    checks.rank("weight", weight, 2)
    checks.dtype("indices", indices, checks.INDICES)
    return weight.new_empty((*indices.shape, weight.shape[1]))


@meta("aten.embedding_dense_backward", replaces="accepts float indices and any gradient shape")
def embedding_dense_backward(
    grad_output: Tensor,
    indices: Tensor,
    num_weights: Size,
    padding_idx: int,
    scale_grad_by_freq: bool,
) -> Tensor:
    checks.dtype("indices", indices, checks.INDICES)
    require(grad_output.ndim > 0, "grad_output must not be 0-D", error=IndexError)
    width = grad_output.shape[-1]
    text = "grad_output {} must hold one row for each of indices {}"
    require(grad_output.numel() == indices.numel() * width, text, grad_output.shape, indices.shape)
    return grad_output.new_empty((num_weights, width))


@meta("aten.embedding_renorm", replaces="checks nothing")
@meta("aten.embedding_renorm_", fixed={"in_place": True}, replaces="checks nothing")
def embedding_renorm(
    self: Tensor, indices: Tensor, max_norm: float, norm_type: float, *, in_place: bool = False
) -> Tensor:
    checks.rank("self", self, 2)
    checks.kernel_dtype("self", self, checks.INEXACT)
    checks.dtype("indices", indices, checks.INDICES)
    return self if in_place else torch.empty_like(self)


def takes_fast_path(weight: Tensor, per_sample_weights: Tensor | None, padding_idx: int) -> bool:
    """Whether the CPU kernel sums straight from the offsets, without `offset2bag`."""
    return (
        on_cpu(weight)
        and weight.dtype != torch.float64
        and checks.guard_or_false(weight.stride(1) == 1)
        and padding_idx < 0
        and (per_sample_weights is None or checks.guard_or_false(per_sample_weights.stride(0) == 1))
    )


def _index_dtype(indices: Tensor, offsets: Tensor) -> torch.dtype:
    common = torch.promote_types(indices.dtype, offsets.dtype)
    text = "indices and offsets must be int32 or int64, got {} and {}"
    require(common in checks.INDICES, text, indices.dtype, offsets.dtype)
    checks.rank("offsets", offsets, 1)
    return common


def _check_mode(mode: int, per_sample_weights: Tensor | None, indices: Tensor) -> None:
    checks.one_of("mode", mode, (SUM, MEAN, MAX))
    if per_sample_weights is not None:
        require(mode == SUM, "per_sample_weights needs mode 0 (sum), got {}", mode)
        checks.shape("per_sample_weights", per_sample_weights, (indices.numel(),))


_BAG_FAULTS = "wrong sizes and dtypes of the auxiliary outputs; accepts bad ranks and modes"


@meta("aten._embedding_bag", fixed={"for_training": True}, replaces=_BAG_FAULTS)
@meta("aten._embedding_bag_forward_only", fixed={"for_training": False}, replaces=_BAG_FAULTS)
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
    checks.rank("weight", weight, 2)
    checks.rank("indices", indices, 1, 2)
    checks.dtype("weight", weight, checks.FLOATS)
    checks.same_dtype(weight=weight, per_sample_weights=per_sample_weights)
    checks.same_device(weight=weight, indices=indices, offsets=offsets)
    _check_mode(mode, per_sample_weights, indices)
    integers = functools.partial(indices.new_empty, dtype=_index_dtype(indices, offsets))
    bags = offsets.shape[0] - int(include_last_offset)
    require(bags >= 0, "offsets must not be empty with include_last_offset")

    output = weight.new_empty((bags, weight.shape[1]))
    skips_offset2bag = mode == SUM and takes_fast_path(weight, per_sample_weights, padding_idx)
    offset2bag = integers(0 if skips_offset2bag else indices.shape[0])
    trimmed = on_cpu(weight) and (for_training or mode != SUM)
    bag_size = integers(bags if trimmed else offsets.shape[0])
    unused = bag_size.shape if on_cpu(weight) else (0,)
    return output, offset2bag, bag_size, integers(output.shape if mode == MAX else unused)


@meta("aten._embedding_bag_backward", replaces="accepts float indices")
def embedding_bag_backward(grad: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> Tensor:
    _index_dtype(indices, offsets)
    offset2bag, bag_size, winners, num_weights, by_frequency, mode, sparse, *others = rest
    options = (num_weights, by_frequency, mode, *others)
    if sparse:
        offset2bag = offset2bag.new_zeros(indices.numel())  # the kernel makes one if it is empty
        backward = torch.ops.aten._embedding_bag_sparse_backward
        return backward(grad, indices, offsets, offset2bag, bag_size, *options)
    return embedding_bag_dense_backward(grad, indices, offset2bag, bag_size, winners, *options)


@meta("aten._embedding_bag_dense_backward", replaces="accepts bad ranks, modes and index dtypes")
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
    checks.dtype("grad", grad, checks.FLOATS)
    checks.rank("grad", grad, 2)
    checks.dtype("indices", indices, checks.INTEGERS)
    checks.same_dtype(grad=grad, per_sample_weights=per_sample_weights)
    _check_mode(mode, per_sample_weights, indices)
    if mode == MAX:
        checks.shape("maximum_indices", maximum_indices, grad.shape)
    return grad.new_empty((num_weights, grad.shape[1]))


@meta(
    "aten._embedding_bag_per_sample_weights_backward",
    replaces="accepts float indices and a weight of another dtype",
)
def embedding_bag_per_sample_weights_backward(
    grad: Tensor,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    offset2bag: Tensor,
    mode: int,
    padding_idx: int = -1,
) -> Tensor:
    checks.kernel_dtype("grad", grad)
    require(mode == SUM, "per_sample_weights needs mode 0 (sum), got {}", mode)
    checks.rank("grad", grad, 2)
    checks.rank("indices", indices, 1)
    checks.rank("weight", weight, 2)
    checks.shape("weight", weight, (weight.shape[0], grad.shape[1]))
    checks.same_dtype(grad=grad, weight=weight)
    _index_dtype(indices, offsets)
    return grad.new_empty(indices.shape)
