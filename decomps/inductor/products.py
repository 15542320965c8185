"""Products of rows with the matrix of their segment, and their gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor import ir
from torch._inductor.lowering import register_lowering
from torch._inductor.virtualized import ops

from decomps.inductor.policy import hint
from decomps.inductor.rows import define, sum_of_terms
from decomps.inductor.runs import outer_sums

# `rows` is (values, heads, depth), `matrices` is (batch, heads, depth, width).
_times = define(
    "times_matrices(Tensor rows, Tensor matrices, Tensor segment) -> Tensor",
    lambda rows, matrices, _: (*rows.shape[:2], matrices.shape[3]),
)


@register_lowering(_times, type_promotion_kind=None)
def _lower_times(rows: Any, matrices: Any, segment: Any) -> Any:
    rows.realize()
    segment.realize()
    matrices = ir.ExternKernel.require_contiguous(matrices)
    count, heads, depth, width = matrices.get_size()
    load_row, load_matrix, load_segment = (each.make_loader() for each in (rows, matrices, segment))

    def term(at: Sequence[Any], k: Sequence[Any]) -> Any:
        row, head, column = at
        matrix = ops.indirect_indexing(load_segment([row]), count, check=False, wrap_neg=False)
        return load_row([row, head, *k]) * load_matrix([matrix, head, *k, column])

    return sum_of_terms(rows, term, [rows.get_size()[0], heads, width], depth)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrices: Tensor, segment: Tensor, *bounds: Tensor) -> Any:
        ctx.save_for_backward(rows, matrices, segment, *bounds)
        return _times(rows, matrices, segment)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad,), (rows, matrices, segment, *bounds) = grads, ctx.saved_tensors
        grad_rows = _times(grad, matrices.mT, segment)
        if hint(matrices.stride(2)) < hint(matrices.stride(3)):
            grad_matrices = outer_sums(grad, rows, *bounds).mT
        else:
            grad_matrices = outer_sums(rows, grad, *bounds)
        return grad_rows, grad_matrices, None, None, None


def times_matrices(rows: Tensor, matrices: Tensor, segment: Tensor, *bounds: Tensor) -> Tensor:
    """`rows[i, h] @ matrices[segment[i], h]`. A row that is in no run must get no gradient."""
    return _Product.apply(rows, matrices, segment, *bounds)  # type: ignore[no-any-return]
