"""The LDL factorisation of symmetric and Hermitian matrices (Bunch and Kaufman, 1977).

As in LAPACK, D has blocks of 1 by 1 and 2 by 2, both rows of the latter have a negative pivot, and
a swap leaves the finished columns of L alone.
"""

import functools

import torch
from torch import Tensor

from decomps.blocks.data_dependent import linalg_error_if_any, raise_if_any
from decomps.blocks.indexing import arange
from decomps.blocks.loops import State, Step, decline_unless_loopable, for_loop, slice_at
from decomps.blocks.matrices import (
    diagonal,
    first_failure,
    following,
    from_lower,
    permuted,
    pivot_magnitude,
    previous,
    real_part,
    row_and_column,
    subdiagonal,
    swapped,
    take_columns,
    with_batch_of,
)
from decomps.core.registry import decomposition
from metas.checks import LAPACK_DTYPES, guard_or_false

_GROWTH_BOUND = (1 + 17**0.5) / 8
"""The ratio of pivots at which elements grow alike under both sizes of block."""


def _mirrored(tensor: Tensor, hermitian: bool) -> Tensor:
    return tensor.conj() if hermitian else tensor


def _solve_block(a: Tensor, b: Tensor, c: Tensor, d: Tensor, x: Tensor, y: Tensor) -> State:
    """[[a, b], [c, d]]^-1 (x, y). Dividing by b and c, the largest, keeps the products finite."""
    a, x, d, y = a / b, x / b, d / c, y / c
    determinant = a * d - 1
    return (d * x - y) / determinant, (a * y - x) / determinant


def _choose_pivot(k: Step, a: Tensor) -> tuple[Tensor, Tensor]:
    """The row to swap in, and whether it joins row k in a block of 2 by 2."""
    index = arange(a.shape[-1], a)
    sizes = pivot_magnitude(slice_at(a, k, -1))[..., 0]
    own, below = slice_at(sizes, k, -1), torch.where(index > k, sizes, 0)
    candidate = below.argmax(-1, keepdim=True)
    largest, candidate_column = (
        below.gather(-1, candidate),
        pivot_magnitude(take_columns(a, candidate))[..., 0],
    )
    widest = torch.where((index >= k) & (index != candidate), candidate_column, 0).amax(
        -1, keepdim=True
    )
    bound = _GROWTH_BOUND * largest
    stays = (largest == 0) | (own >= bound) | (own >= bound * (largest / widest))
    is_single = stays | (candidate_column.gather(-1, candidate) >= _GROWTH_BOUND * widest)
    return torch.where(stays, k, candidate), ~is_single


def _eliminate(hermitian: bool, k: Step, done: Tensor, pivots: Tensor) -> State:
    """A matrix skips the step if column k has a pivot already, as the second column of a block."""
    row, column = row_and_column(done)
    a = from_lower(done, hermitian)
    chosen, is_block = _choose_pivot(k, a)
    end = k + is_block.long()
    a = permuted(a, swapped(column, end, chosen))
    x, y = slice_at(a, k, -1), take_columns(a, end)
    top, corner = slice_at(x, k, -2), y.gather(-2, end[..., None])
    side = slice_at(y, k, -2)
    u, v = _solve_block(top, _mirrored(side, hermitian), side, corner, x, y)
    u = torch.where(is_block[..., None], u, torch.where(top == 0, x, x / top))
    rest = a - u * _mirrored(x, hermitian).mT
    rest = torch.where(is_block[..., None], rest - v * _mirrored(y, hermitian).mT, rest)
    reduced = torch.where(column == k, u, torch.where(column == end[..., None], v, rest))
    a = torch.where(row > end[..., None], reduced, a)
    is_due = (slice_at(pivots, k, -1) == 0) & (column >= k)
    pivot = torch.where(is_block, -1 - chosen, 1 + chosen)
    # The swap has moved rows of the finished columns too, so those are taken as they were.
    return (
        torch.where(is_due[..., None, :], a, done),
        torch.where(is_due & (column <= end), pivot, pivots),
    )


@decomposition("aten.linalg_ldl_factor_ex", dtypes=LAPACK_DTYPES)
def ldl_factor_ex(
    self: Tensor, *, hermitian: bool = False, check_errors: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """From the lower triangle. `info` names the first block of 1 by 1 that is 0 or NaN."""
    decline_unless_loopable(self.shape[-1])
    pivots = self.new_zeros(self.shape[:-1], dtype=torch.int64)
    body = functools.partial(_eliminate, hermitian)
    factors, pivots = for_loop(self.shape[-1], body, [self, pivots])
    info = first_failure((pivots > 0) & ~(diagonal(factors).abs() > 0))
    if check_errors:
        linalg_error_if_any(info != 0, "the input matrix is singular")
    return from_lower(factors, hermitian).tril(), pivots, info


def _swap_rows(k: Step, b: Tensor, rows: Tensor, others: Tensor) -> Tensor:
    order = swapped(arange(b.shape[-2], b), slice_at(rows, k, -1), slice_at(others, k, -1))
    return b.gather(-2, order[..., None].expand(b.shape))


def _forward(k: Step, b: Tensor, lower: Tensor, *swaps: Tensor) -> State:
    b, is_below = _swap_rows(k, b, *swaps), row_and_column(b)[0] > k
    return (torch.where(is_below, b - slice_at(lower, k, -1) * slice_at(b, k, -2), b),)


def _backward(step: Step, b: Tensor, lower: Tensor, *swaps: Tensor) -> State:
    k, row = (b.shape[-2] - 1) - step, row_and_column(b)[0]
    known = torch.where(row > k, slice_at(lower, k, -1) * b, 0).sum(-2, keepdim=True)
    return (_swap_rows(k, torch.where(row == k, b - known, b), *swaps),)


def _divide(b: Tensor, factors: Tensor, starts: Tensor, hermitian: bool) -> Tensor:
    """D^-1 B."""
    rows, middle = b.mT, diagonal(factors)[..., None, :]
    middle = real_part(middle) if hermitian else middle
    side, starts = subdiagonal(factors)[..., None, :], starts[..., None, :]
    block = (previous(middle), _mirrored(side, hermitian), side, middle)
    first, second = _solve_block(*block, previous(rows), rows)
    solved = torch.where(previous(starts), second, rows / middle)
    return torch.where(starts, following(first), solved).mT


@decomposition("aten.linalg_ldl_solve", dtypes=LAPACK_DTYPES)
def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    """Substitution through L with its swaps, division by D, and back substitution."""
    size = LD.shape[-1]
    decline_unless_loopable(size)
    b = with_batch_of(LD, B)
    if guard_or_false(b.numel() == 0):
        return b
    (row, column), pivots = row_and_column(LD), pivots.long()
    others, is_paired = pivots.abs() - 1, pivots < 0
    starts = is_paired & (is_paired.cumsum(-1) % 2 == 1)
    is_bad = (others < column) | (others >= size) | (starts & (following(pivots) != pivots))
    raise_if_any(is_bad, "pivots must be those of ldl_factor: in range, and in pairs if negative")
    # A block has one swap, of its second row, before its first column.
    rows = (column + starts).clamp(max=size - 1)
    swaps = rows, torch.where(previous(starts), column, others.clamp(0, size - 1))
    lower = torch.where((row == column + 1) & starts[..., None, :], 0, LD)
    (b,) = for_loop(size, _forward, [b], [lower, *swaps])
    b = _divide(b, LD, starts, hermitian)
    return for_loop(size, _backward, [b], [_mirrored(lower, hermitian), *swaps])[0]
