"""Gaussian elimination with partial pivoting, and what follows from it."""

import functools

import torch
from torch import Tensor

from decomps.blocks.data_dependent import linalg_error_if_any, outside, raise_if_any
from decomps.blocks.indexing import arange
from decomps.blocks.loops import State, Step, decline_unless_loopable, for_loop, slice_at
from decomps.blocks.matrices import (
    diagonal,
    first_failure,
    identity,
    pivot_magnitude,
    row_and_column,
    swapped,
    with_batch_of,
)
from decomps.core.registry import decomposition
from metas.checks import LAPACK_DTYPES, Size, guard_or_false, require
from metas.outputs import on_cpu

aten = torch.ops.aten


def _eliminate(pivoting: bool, k: Step, a: Tensor, pivots: Tensor) -> State:
    row, column = row_and_column(a)
    if pivoting:
        chosen = torch.where(row >= k, pivot_magnitude(slice_at(a, k, -1)), -1).argmax(
            -2, keepdim=True
        )
        a = a.gather(-2, swapped(row, k, chosen).expand(a.shape))
        pivots = torch.where(arange(pivots.shape[-1], a) == k, chosen[..., 0], pivots)
    top, below = slice_at(a, k, -2), slice_at(a, k, -1)
    pivot = slice_at(top, k, -1)
    factors = torch.where(pivot == 0, below, below / pivot)
    reduced = torch.where(column > k, a - factors * top, factors)
    return torch.where((row > k) & (column >= k), reduced, a), pivots


@decomposition("aten.linalg_lu_factor_ex", dtypes=LAPACK_DTYPES)
def lu_factor_ex(
    A: Tensor, *, pivot: bool = True, check_errors: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """P A = L U. The first largest element is the pivot; `info` names the first that is 0."""
    require(pivot or not on_cpu(A), "LU without pivoting is not implemented on the CPU")
    steps = torch.sym_min(*A.shape[-2:])
    decline_unless_loopable(steps)
    pivots = arange(steps, A).expand(*A.shape[:-2], steps)
    lu, pivots = for_loop(steps, functools.partial(_eliminate, pivot), [A, pivots])
    info = first_failure(diagonal(lu) == 0)
    if check_errors:
        linalg_error_if_any(info != 0, "the input matrix is singular")
    return lu, pivots + 1, info


def _swap(k: Step, order: Tensor, pivots: Tensor) -> State:
    source = swapped(arange(order.shape[-1], order), k, slice_at(pivots, k, -1))
    return (order.gather(-1, source),)


def _row_order(pivots: Tensor, rows: Size) -> Tensor:
    """The row of A that each row of L U stands for."""
    raise_if_any(outside(pivots - 1, rows), "pivots must lie between 1 and the number of rows")
    order = arange(rows, pivots).expand(*pivots.shape[:-1], rows)
    return for_loop(pivots.shape[-1], _swap, [order], [(pivots.long() - 1).clamp(0, rows - 1)])[0]


@decomposition("aten.lu_unpack", upcast=False)
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """P, L and U with A = P L U. What is not asked for is empty."""
    decline_unless_loopable(LU_pivots.shape[-1] if unpack_pivots else 0)
    rows, rank = LU_data.shape[-2], torch.sym_min(*LU_data.shape[-2:])
    permutation = lower = upper = LU_data.new_empty(0)
    if unpack_pivots:
        permutation = row_and_column(LU_data)[0] == _row_order(LU_pivots, rows)[..., None, :]
    if unpack_data:
        lower = LU_data.narrow(-1, 0, rank).tril(-1) + identity(LU_data, rows, rank)
        upper = LU_data.narrow(-2, 0, rank).triu()
    return permutation, lower, upper


@decomposition("aten.linalg_lu", dtypes=LAPACK_DTYPES)
def lu(A: Tensor, *, pivot: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """The unpacked factors."""
    return aten.lu_unpack(*aten.linalg_lu_factor_ex(A, pivot=pivot)[:2], True, pivot)


@decomposition("aten.linalg_lu_solve", dtypes=LAPACK_DTYPES)
def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """Swap the rows, then two triangular solves; for the adjoint, the other way round."""
    decline_unless_loopable(LU.shape[-1])
    b = with_batch_of(LU, B if left else B.mT.conj())
    order = _row_order(pivots, LU.shape[-1])[..., None].expand(b.shape)
    solve = aten.linalg_solve_triangular
    if adjoint == left:
        x = solve(LU.mT.conj(), b, upper=False)
        x = solve(LU.mT.conj(), x, upper=True, unitriangular=True)
        x = torch.zeros_like(x).scatter(-2, order, x)
    else:
        x = solve(LU, solve(LU, b.gather(-2, order), upper=False, unitriangular=True), upper=True)
    return x if left else x.mT.conj()


@decomposition("aten._linalg_solve_ex", dtypes=LAPACK_DTYPES)
def solve_ex(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The solution, with the factors that the backward uses again."""
    factors, pivots, info = aten.linalg_lu_factor_ex(A, check_errors=check_errors)
    is_vector = B.ndim == 1 or (
        B.ndim == A.ndim - 1
        and all(guard_or_false(a == b) for a, b in zip(A.shape, B.shape, strict=False))
    )
    x = aten.linalg_lu_solve(factors, pivots, B[..., None] if is_vector else B, left=left)
    return x[..., 0] if is_vector else x, factors, pivots, info


@decomposition("aten.linalg_inv_ex", dtypes=LAPACK_DTYPES)
def inv_ex(A: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    """The solution of A X = I."""
    factors, pivots, info = aten.linalg_lu_factor_ex(A, check_errors=check_errors)
    return aten.linalg_lu_solve(factors, pivots, identity(A, *A.shape[-2:])), info


def _for_determinant(A: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The sign of the permutation, the factors and the pivots.

    The kernels factorise the transpose of a contiguous real matrix, and the backwards expect that.
    """
    is_transposed = A.is_contiguous() and not A.is_complex()
    factors, pivots, _ = aten.linalg_lu_factor_ex(A.mT if is_transposed else A)
    swaps = (pivots != arange(pivots.shape[-1], A) + 1).sum(-1)
    return 1 - 2 * (swaps % 2), factors, pivots


@decomposition("aten._linalg_det", dtypes=LAPACK_DTYPES)
def det(A: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The product of the pivots, with the sign of the permutation."""
    sign, factors, pivots = _for_determinant(A)
    return sign * diagonal(factors).prod(-1), factors, pivots


@decomposition("aten._linalg_slogdet", dtypes=LAPACK_DTYPES)
def slogdet(A: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The product of the pivots' signs, and the sum of their logarithms."""
    sign, factors, pivots = _for_determinant(A)
    values = diagonal(factors)
    return sign * values.sgn().prod(-1), values.abs().log().sum(-1), factors, pivots
