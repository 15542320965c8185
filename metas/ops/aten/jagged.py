"""ATen's conversions between jagged and padded tensors, and the checks that FBGEMM's share."""

from collections.abc import Sequence
from types import SimpleNamespace as Call

import torch
from torch import Tensor

from metas import checks
from metas.checks import Size, require
from metas.outputs import unbacked_size
from metas.registry import derivative, meta


def check_indices(name: str, indices: Tensor, like: Tensor) -> None:
    checks.rank(name, indices, 1)
    checks.dtype(name, indices, checks.INDICES)
    checks.same_device(values=like, **{name: indices})


def batch_size(offsets: Sequence[Tensor], like: Tensor) -> Size:
    """Check the offsets of every jagged dimension, and count the outermost rows."""
    require(len(offsets) > 0, "offsets must hold one tensor for each jagged dimension")
    for level in offsets:
        check_indices("offsets", level, like)
        checks.same_dtype(**{"the first offsets": offsets[0], "offsets": level})
        require(level.shape[0] > 0, "offsets must not be empty")
    return offsets[0].shape[0] - 1


def check_batch(name: str, dense: Tensor, offsets: Sequence[Tensor]) -> None:
    batch = batch_size(offsets, dense)
    text = "{} must have the batch size of offsets ({}), got shape {}"
    require(dense.ndim > len(offsets) and dense.shape[0] == batch, text, name, batch, dense.shape)


def padded_shape(values: Tensor, offsets: Sequence[Tensor], lengths: Sequence[Size]) -> list[Size]:
    require(values.ndim > 0, "values must not be 0-D")
    require(len(lengths) == len(offsets), "max_lengths must have one length for each of offsets")
    for length in lengths:
        require(length >= 0, "max_lengths must not be negative, got {}", lengths)
    return [batch_size(offsets, values), *lengths]


def given_or_unbacked(name: str, size: Size | None) -> Size:
    if size is None:
        return unbacked_size(f"without {name}, the number of values")
    require(size >= 0, "{} must not be negative, got {}", name, size)
    return size


@meta("aten._jagged_to_padded_dense_forward", replaces="does not check the offsets")
def jagged_to_padded_dense(
    values: Tensor, offsets: Sequence[Tensor], max_lengths: Sequence[Size], padding_value: float = 0
) -> Tensor:
    return values.new_empty((*padded_shape(values, offsets, max_lengths), *values.shape[1:]))


@meta("aten._padded_dense_to_jagged_forward", replaces="takes a total_L of 0 for an unknown one")
def padded_dense_to_jagged(
    dense: Tensor, offsets: Sequence[Tensor], total_L: Size | None = None
) -> Tensor:
    check_batch("dense", dense, offsets)
    return dense.new_empty(
        (given_or_unbacked("total_L", total_L), *dense.shape[len(offsets) + 1 :])
    )


@derivative("aten._padded_dense_to_jagged_forward", saves=["offsets"], replaces="torch has none")
def padded_dense_to_jagged_gradient(grad: Tensor, call: Call) -> dict[str, Tensor]:
    lengths = call.dense[1 : len(call.offsets) + 1]
    return {"dense": torch.ops.aten._jagged_to_padded_dense_forward(grad, call.offsets, lengths)}


@derivative("aten._jagged_to_padded_dense_forward", saves=["offsets"], replaces="torch has none")
def jagged_to_padded_dense_gradient(grad: Tensor, call: Call) -> dict[str, Tensor]:
    """The inverse op would refuse truncated rows. Row 0 collects the padding's gradient."""
    rows, *inner = call.values
    numbers = torch.arange(1, rows + 1, device=grad.device)
    places = torch.ops.aten._jagged_to_padded_dense_forward(numbers, call.offsets, call.max_lengths)
    sums = grad.new_zeros((rows + 1, *inner))
    return {"values": sums.index_add(0, places.flatten(), grad.flatten(0, len(call.offsets)))[1:]}
