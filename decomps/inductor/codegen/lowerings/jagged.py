"""The product of each row with the matrix of its segment."""

from collections.abc import Sequence
from typing import Any

from torch._inductor import ir
from torch._inductor.lowering import register_lowering
from torch._inductor.virtualized import ops

from decomps.inductor.codegen.lowerings.common import define, sum_of_terms

# `rows` is (values, heads, depth), `matrices` is (batch, heads, depth, width).
times_matrices = define(
    "times_matrices(Tensor rows, Tensor matrices, Tensor segment) -> Tensor",
    lambda rows, matrices, _: (*rows.shape[:2], matrices.shape[3]),
)


@register_lowering(times_matrices, type_promotion_kind=None)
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
