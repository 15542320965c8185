"""Softmax and matrix products over jagged rows.

Only the first `max_L` values of a row take part; the results for the others are 0.
"""

import math

import torch
from torch import Tensor

from decomps.blocks.indexing import add_rows, or_spare, select_rows, take_rows
from decomps.blocks.jagged import segments_within, tiling_of, to_jagged, to_padded
from decomps.blocks.segments import reduce_segments
from decomps.core.registry import decomposition
from metas.checks import FLOATS
from metas.ops.fbgemm.jagged import head_count

_TILE = 16


@decomposition("fbgemm.jagged_softmax_forward", dtypes=FLOATS)
def softmax(values: Tensor, x_offsets: Tensor, max_L: int) -> Tensor:
    """Softmax down each column of each row."""
    segment, _, batch = segments_within(x_offsets, values.shape[0], max_L)
    peak = reduce_segments(batch, x_offsets, segment, values, "amax", -math.inf, max_L)
    weights = (values - take_rows(peak, segment)).exp()
    total = reduce_segments(batch, x_offsets, segment, weights, limit=max_L)
    shares = weights / take_rows(total, segment, fill=1)
    return torch.where((segment < batch)[:, None], shares, 0)


@decomposition("fbgemm.jagged_softmax_backward", dtypes=FLOATS)
def softmax_backward(grad_output: Tensor, output: Tensor, x_offsets: Tensor, max_L: int) -> Tensor:
    """y (g - sum(g y))."""
    segment, _, batch = segments_within(x_offsets, output.shape[0], max_L)
    mean = reduce_segments(batch, x_offsets, segment, grad_output * output, limit=max_L)
    return torch.where(
        (segment < batch)[:, None], (grad_output - take_rows(mean, segment)) * output, 0
    )


@decomposition("fbgemm.jagged_dense_bmm_forward", dtypes=FLOATS)
def dense_bmm(x_values: Tensor, x_offsets: Tensor, y: Tensor, max_L: int) -> Tensor:
    """x_b y_b for each row b."""
    tiling = tiling_of(x_offsets, x_values.shape[0], max_L, _TILE)
    products = torch.bmm(take_rows(x_values, tiling.members), take_rows(y, tiling.owner))
    products = products.flatten(0, 1)
    segment, position, batch = segments_within(x_offsets, x_values.shape[0], max_L)
    slot = select_rows(tiling.first, segment) * _TILE + position
    return take_rows(products, or_spare(slot, segment < batch, products.shape[0]))


@decomposition("fbgemm.jagged_jagged_bmm_forward", dtypes=FLOATS)
def jagged_bmm(x_values: Tensor, y_values: Tensor, x_offsets: Tensor, max_L: int) -> Tensor:
    """x_b^T y_b for each row b."""
    tiling = tiling_of(x_offsets, x_values.shape[0], max_L, _TILE)
    products = torch.bmm(
        take_rows(x_values, tiling.members).mT, take_rows(y_values, tiling.members)
    )
    return add_rows(x_offsets.shape[0] - 1, tiling.owner, products)


def _by_head(v: Tensor, a_values: Tensor, a_offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each value's row, its weight for each head, and its part for each head."""
    rows, heads = a_values.shape[0], head_count(v, a_offsets)
    segment, _, batch = segments_within(a_offsets, rows, v.shape[1])
    weights = to_jagged(v.reshape(batch, heads, v.shape[1]).mT, [a_offsets], rows)
    return segment, weights[..., None], a_values.reshape(rows, heads, a_values.shape[1] // heads)


@decomposition("fbgemm.batched_dense_vec_jagged_2d_mul_forward", dtypes=FLOATS)
def vec_mul(v: Tensor, a_values: Tensor, a_offsets: Tensor) -> Tensor:
    """For each row and head, the values weighted by that head's vector, and summed."""
    segment, weights, parts = _by_head(v, a_values, a_offsets)
    batch, terms = a_offsets.shape[0] - 1, weights * parts
    return reduce_segments(batch, a_offsets, segment, terms, limit=v.shape[1]).flatten(0, 1)


@decomposition("fbgemm.batched_dense_vec_jagged_2d_mul_backward", dtypes=FLOATS)
def vec_mul_backward(
    grad_output: Tensor, v: Tensor, a_values: Tensor, a_offsets: Tensor
) -> tuple[Tensor, Tensor]:
    """A weight gets the gradient dotted with its value; a value gets it times its weight."""
    segment, weights, parts = _by_head(v, a_values, a_offsets)
    grad = take_rows(grad_output.reshape(a_offsets.shape[0] - 1, *parts.shape[1:]), segment)
    grad_v = to_padded((grad * parts).sum(2), [a_offsets], [v.shape[1]])
    return grad_v.mT.reshape(v.shape), (grad * weights).flatten(1)
