"""The backward of embeddings and bags: each weight sums the gradients of the rows that used it."""

from torch import Tensor

from decomps.blocks.data_dependent import outside, require_in_range
from decomps.blocks.indexing import add_rows, count, or_spare, take_rows
from decomps.blocks.precision import upcast
from decomps.core.diagnostics import Declined
from decomps.inductor.codegen.lowerings.common import realized
from decomps.inductor.formulas.segment_reduce import add_sorted, is_worth_sorting
from decomps.ops.aten.nn.embedding import recover_bags
from metas.checks import Size, guard_or_false
from metas.ops.aten.embedding import MAX, MEAN


def _sums_by_weight(
    grad: Tensor,
    row: Tensor | None,
    indices: Tensor,
    shares: Tensor | None,
    num_weights: Size,
    padding_idx: int,
    by_frequency: bool,
) -> Tensor:
    """For each weight, the sum of `shares[i] grad[row[i]]` over the i that index it.

    Without `row`, `row[i]` is i.
    """
    is_used = ~outside(indices, num_weights) & (indices != padding_idx)
    is_used = is_used if row is None else is_used & (row < grad.shape[0])
    keys = or_spare(indices.long(), is_used, num_weights)
    rows = upcast(grad if row is None else take_rows(grad, row))
    if by_frequency:
        counts = take_rows(count(num_weights, keys), keys, fill=1).to(rows.dtype)
        shares = 1 / counts if shares is None else shares / counts
    if shares is not None:
        rows = rows * realized(upcast(shares))[:, None]
    # A scatter would need a float32 copy of the whole table.
    is_narrow = grad.dtype != rows.dtype and guard_or_false(num_weights > 0)
    if is_narrow or is_worth_sorting(num_weights, keys.shape[0], rows):
        return add_sorted(num_weights, keys, rows, grad.dtype)
    return add_rows(num_weights, keys, rows)


def _require_floats(grad: Tensor) -> None:
    if not (grad.is_floating_point() and guard_or_false(grad.numel() > 0)):
        raise Declined("only rows of floats have a form for Inductor")


def embedding_dense_backward(
    grad_output: Tensor,
    indices: Tensor,
    num_weights: Size,
    padding_idx: int,
    scale_grad_by_freq: bool,
) -> Tensor:
    """For each weight, the sum of the rows of `grad_output` that index it."""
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
    """For each weight, the sum of the gradients of the bags that hold it."""
    _require_floats(grad)
    if mode == MAX:
        raise Declined("only sums and means have a form for Inductor")
    require_in_range("indices", indices, num_weights)
    bags = grad.shape[0]
    bag = recover_bags(offsets, offset2bag, indices.shape[0], bags)
    if mode == MEAN:
        grad = realized(grad / bag_size[:bags, None].clamp(min=1))
    options = (num_weights, padding_idx, scale_grad_by_freq)
    return _sums_by_weight(grad, bag, indices, per_sample_weights, *options)
