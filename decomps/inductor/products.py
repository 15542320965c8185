"""Products of rows with the matrix of their segment, and their gradients."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch import Tensor
from torch._inductor import ir
from torch._inductor.lowering import register_lowering
from torch._inductor.virtualized import ops

from decomps.blocks.indexing import pad
from decomps.blocks.jagged import Tiling
from decomps.inductor.policy import hint
from decomps.inductor.rows import define, realized, sum_of_terms, take_rows
from decomps.inductor.scatters import ByBatch, new_target, scatter_into
from metas.checks import guard_or_false

TILE = 8
"""The rows whose outer products are summed in registers, before they are added in memory."""
# `rows` is (values, heads, depth), `matrices` is (batch, heads, depth, width).
_times = define(
    "times_matrices(Tensor rows, Tensor matrices, Tensor segment) -> Tensor",
    lambda rows, matrices, _: (*rows.shape[:2], matrices.shape[3]),
)
_add_tiles = define(
    "add_tiles(Tensor left, Tensor right, Tensor owner, SymInt[] shape, int parts) -> Tensor",
    lambda _, __, ___, shape, ____: shape,
)


def _segment(segments: Any, row: Any, count: Any) -> Any:
    return ops.indirect_indexing(segments.make_loader()([row]), count, check=False, wrap_neg=False)


@register_lowering(_times, type_promotion_kind=None)
def _lower_times(rows: Any, matrices: Any, segment: Any) -> Any:
    rows.realize()
    segment.realize()
    matrices = ir.ExternKernel.require_contiguous(matrices)
    count, heads, depth, width = matrices.get_size()
    load_row, load_matrix = rows.make_loader(), matrices.make_loader()

    def term(at: Sequence[Any], k: Sequence[Any]) -> Any:
        row, head, column = at
        matrix = _segment(segment, row, count)
        return load_row([row, head, *k]) * load_matrix([matrix, head, *k, column])

    return sum_of_terms(rows, term, [rows.get_size()[0], heads, width], depth)


@register_lowering(_add_tiles, type_promotion_kind=None)
def _lower_add_tiles(left: Any, right: Any, owner: Any, shape: list[Any], parts: int) -> Any:
    """Each of the `parts` has its own rows of every matrix."""
    load_left, load_right = left.make_loader(), right.make_loader()
    count, heads, depth, width = shape

    def additions(at: Sequence[Any]) -> list[tuple[Any, Any]]:
        part, tile, head, i, j = at
        i += part * (depth // parts)
        total = ops.constant(0, left.get_dtype())
        for row in map(sympy.Integer, range(TILE)):
            pair = load_left([tile, row, head, i]), load_right([tile, row, head, j])
            total = ops.fma(*pair, total)
        return [([_segment(owner, tile, count), head, i, j], total)]

    ranges = [sympy.Integer(parts), owner.get_size()[0], heads, depth // parts, width]
    return scatter_into(new_target(left, shape, 0), ranges, additions, ByBatch)


def _outer_sums(left: Tensor, right: Tensor, tiling: Tiling) -> Tensor:
    """For each segment and head, the sum of its rows' outer products."""
    count, (_, heads, depth) = tiling.first.shape[0] - 1, left.shape
    parts = torch.get_num_threads()
    whole = (depth + parts - 1) // parts * parts
    left, right = (take_rows(rows, realized(tiling.members)) for rows in (left, right))
    left = left if guard_or_false(whole == depth) else pad(left, -1, 0, whole - depth)
    owner = realized(tiling.owner.clamp(max=count - 1))  # a tile without one holds zeros
    shape = [count, heads, whole, right.shape[-1]]
    return _add_tiles(realized(left), realized(right), owner, shape, parts)[:, :, :depth]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrices: Tensor, segment: Tensor, *tiling: Tensor) -> Any:
        ctx.save_for_backward(rows, matrices, segment, *tiling)
        return _times(rows, matrices, segment)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad,), (rows, matrices, segment, *tiles) = grads, ctx.saved_tensors
        grad_rows = _times(grad, matrices.mT, segment)
        if hint(matrices.stride(2)) < hint(matrices.stride(3)):
            grad_matrices = _outer_sums(grad, rows, Tiling(*tiles)).mT
        else:
            grad_matrices = _outer_sums(rows, grad, Tiling(*tiles))
        return grad_rows, grad_matrices, None, *[None] * len(tiles)


def times_matrices(rows: Tensor, matrices: Tensor, segment: Tensor, tiling: Tiling) -> Tensor:
    """`rows[i, h] @ matrices[segment[i], h]`. A row that no tile holds must get no gradient."""
    return _Product.apply(rows, matrices, segment, *tiling)  # type: ignore[no-any-return]
