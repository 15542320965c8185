"""Products of jagged rows with matrices."""

from typing import Any

import torch
from torch import Tensor

from decomps.blocks.jagged import segments_within
from decomps.blocks.segments import require_offsets
from decomps.inductor.codegen.lowerings import jagged as lowered
from decomps.inductor.codegen.lowerings.common import realized
from decomps.inductor.formulas.indexing import take_rows
from decomps.inductor.formulas.segment_reduce import bounds_of, outer_sums
from decomps.inductor.policy import hint


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrices: Tensor, segment: Tensor, *bounds: Tensor) -> Any:
        ctx.save_for_backward(rows, matrices, segment, *bounds)
        return lowered.times_matrices(rows, matrices, segment)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad,), (rows, matrices, segment, *bounds) = grads, ctx.saved_tensors
        grad_rows = lowered.times_matrices(grad, matrices.mT, segment)
        if hint(matrices.stride(2)) < hint(matrices.stride(3)):
            grad_matrices = outer_sums(grad, rows, *bounds).mT
        else:
            grad_matrices = outer_sums(rows, grad, *bounds)
        return grad_rows, grad_matrices, None, None, None


def times_matrices(rows: Tensor, matrices: Tensor, segment: Tensor, *bounds: Tensor) -> Tensor:
    """`rows[i, h] @ matrices[segment[i], h]`. A row that is in no segment must get no gradient."""
    return _Product.apply(rows, matrices, segment, *bounds)  # type: ignore[no-any-return]


def jagged_dense_bmm(x_values: Tensor, x_offsets: Tensor, y: Tensor, max_L: int) -> Tensor:
    """Each value times its row's matrix, in one loop. The portable formula stores padded tiles."""
    segment, _, batch = segments_within(x_offsets, x_values.shape[0], max_L)
    y = y if y.is_contiguous() else realized(y, x_values)
    products = (x_values[:, :, None] * take_rows(y, segment)).sum(1)
    return torch.where((segment < batch)[:, None], products, 0)


def jagged_jagged_bmm(x_values: Tensor, y_values: Tensor, x_offsets: Tensor, max_L: int) -> Tensor:
    """The sum of the outer products of each row's pairs of values."""
    require_offsets("offsets", x_offsets, x_values.shape[0])
    return outer_sums(x_values, y_values, *bounds_of(x_offsets, x_values.shape[0], max_L))
