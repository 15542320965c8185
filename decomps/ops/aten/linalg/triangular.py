"""Triangular systems, and the Cholesky factorisation."""

import functools

import torch
from torch import Tensor

from decomps.blocks.data_dependent import linalg_error_if_any
from decomps.blocks.loops import State, Step, decline_unless_loopable, for_loop, slice_at
from decomps.blocks.matrices import (
    adjoint,
    diagonal,
    first_failure,
    identity,
    real_part,
    row_and_column,
    with_batch_of,
)
from decomps.core.registry import decomposition
from metas import checks
from metas.checks import LAPACK_DTYPES

aten = torch.ops.aten


@decomposition("aten._linalg_check_errors", use_meta=False)
def check_errors(info: Tensor, api_name: str, *, is_matrix: bool) -> None:
    """A run-time check that every `info` is 0."""
    checks.dtype("info", info, [torch.int32])
    if "cholesky" in api_name and "inverse" not in api_name:
        cause = "the input is not positive-definite"
    elif "svd" in api_name or "eig" in api_name:
        cause = "the algorithm failed to converge"
    else:
        cause = "the input matrix is singular"
    with checks.errors_naming(api_name):
        linalg_error_if_any(info != 0, cause)


def _substitute(upper: bool, unit: bool, step: Step, b: Tensor, a: Tensor) -> State:
    k = (a.shape[-1] - 1) - step if upper else step
    row, column = row_and_column(b)[0], slice_at(a, k, -1)
    x = slice_at(b, k, -2) if unit else slice_at(b, k, -2) / slice_at(column, k, -2)
    return (
        torch.where(row < k if upper else row > k, b - column * x, torch.where(row == k, x, b)),
    )


@decomposition("aten.linalg_solve_triangular", dtypes=LAPACK_DTYPES)
def solve_triangular(
    self: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Substitution, a row at a time. The other triangle is never read."""
    decline_unless_loopable(self.shape[-1])
    if not left:
        return solve_triangular(self.mT, B.mT, upper=not upper, unitriangular=unitriangular).mT
    body = functools.partial(_substitute, upper, unitriangular)
    return for_loop(self.shape[-1], body, [with_batch_of(self, B)], [self])[0]


@decomposition("aten.triangular_solve.default", dtypes=LAPACK_DTYPES)
def triangular_solve(
    self: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> tuple[Tensor, Tensor]:
    """The solution, and a copy of A."""
    options = {"upper": upper != transpose, "unitriangular": unitriangular}
    solution = aten.linalg_solve_triangular(A.mT if transpose else A, self, **options)
    return solution, with_batch_of(self, A)


def _eliminate(k: Step, a: Tensor, pivots: Tensor) -> State:
    (row, column), below = row_and_column(a), slice_at(a, k, -1)
    pivot = real_part(slice_at(below, k, -2))
    below = torch.where(row == k, pivot.sqrt(), below / pivot.sqrt())
    a = torch.where(column > k, a - below * adjoint(below), torch.where(column == k, below, a))
    return a, torch.where(column == k, pivot, pivots)


@decomposition("aten.linalg_cholesky_ex", dtypes=LAPACK_DTYPES)
def cholesky_ex(
    self: Tensor, *, upper: bool = False, check_errors: bool = False
) -> tuple[Tensor, Tensor]:
    """A = L L^H by outer products. `info` names the first pivot that is not positive."""
    decline_unless_loopable(self.shape[-1])
    a = adjoint(self) if upper else self
    pivots = torch.ones_like(real_part(diagonal(a)))[..., None, :]
    a, pivots = for_loop(a.shape[-1], _eliminate, [a, pivots])
    info = first_failure(~(pivots[..., 0, :] > 0))
    if check_errors:
        linalg_error_if_any(info != 0, "the input is not positive-definite")
    return adjoint(a.tril()) if upper else a.tril(), info


@decomposition("aten.cholesky", dtypes=LAPACK_DTYPES)
def cholesky(self: Tensor, upper: bool = False) -> Tensor:
    """The checked factor."""
    return aten.linalg_cholesky_ex(self, upper=upper, check_errors=True)[0]


@decomposition("aten.cholesky_solve", "aten._cholesky_solve_helper", dtypes=LAPACK_DTYPES)
def cholesky_solve(self: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    """Two triangular solves."""
    lower = adjoint(factor) if upper else factor
    halfway = aten.linalg_solve_triangular(lower, self, upper=False)
    return aten.linalg_solve_triangular(adjoint(lower), halfway, upper=True)


@decomposition("aten.cholesky_inverse", dtypes=LAPACK_DTYPES)
def cholesky_inverse(self: Tensor, upper: bool = False) -> Tensor:
    """L^-H L^-1, made exactly Hermitian."""
    linalg_error_if_any(diagonal(self) == 0, "the input matrix is singular")
    lower, size = adjoint(self) if upper else self, self.shape[-1]
    inverse = aten.linalg_solve_triangular(lower, identity(self, size, size), upper=False)
    product = adjoint(inverse) @ inverse
    row, column = row_and_column(product)
    return torch.where(row >= column, product, adjoint(product))
