"""The QR factorisation by Householder reflections H = I - tau v v^H, in LAPACK's convention."""

import functools

import torch
from torch import Tensor

from decomps.blocks.indexing import arange
from decomps.blocks.loops import State, Step, decline_unless_loopable, for_loop, slice_at
from decomps.blocks.matrices import binary_scale, identity, real_part, row_and_column
from decomps.core.registry import decomposition
from metas.checks import LAPACK_DTYPES

aten = torch.ops.aten


def _vector(k: Step, column: Tensor) -> Tensor:
    """A reflector is stored below the diagonal, without its leading 1."""
    row = row_and_column(column)[0]
    return torch.where(row > k, column, (row == k).to(column.dtype))


def _reflect(k: Step, matrix: Tensor, vector: Tensor, tau: Tensor) -> Tensor:
    is_moved = row_and_column(matrix)[0] >= k
    along = torch.where(is_moved, vector.conj() * matrix, 0).sum(-2, keepdim=True)
    return torch.where(is_moved, matrix - vector * (tau * along), matrix)


def _eliminate(k: Step, a: Tensor, taus: Tensor) -> State:
    (row, column), x = row_and_column(a), slice_at(a, k, -1)
    scale = binary_scale(torch.where(row >= k, x, 0), -2)
    scaled = torch.where(row >= k, x / scale, 0)
    alpha = slice_at(scaled, k, -2)
    norm = scaled.abs().square().sum(-2, keepdim=True).sqrt()
    beta = torch.where(real_part(alpha) < 0, norm, -norm)
    is_done = ~((row > k) & (x != 0)).any(-2, keepdim=True) & (alpha == real_part(alpha))
    tau = torch.where(is_done, 0, (beta - alpha) / beta)
    stored = torch.where(row == k, beta * scale, scaled / (alpha - beta))
    x = torch.where(is_done | (row < k), x, stored)
    a = torch.where((column > k) & ~is_done, _reflect(k, a, _vector(k, x), tau.conj()), a)
    is_current = arange(taus.shape[-1], a) == k
    return torch.where(column == k, x, a), torch.where(is_current, tau[..., 0], taus)


@decomposition("aten.geqrf.default", dtypes=LAPACK_DTYPES)
def geqrf(self: Tensor) -> tuple[Tensor, Tensor]:
    """R, with the reflectors below it. R's diagonal opposes the sign of the element it replaces."""
    steps = torch.sym_min(*self.shape[-2:])
    decline_unless_loopable(steps)
    factors, taus = for_loop(steps, _eliminate, [self, self.new_zeros((*self.shape[:-2], steps))])
    return factors, taus


def _apply(adjoint: bool, step: Step, matrix: Tensor, reflectors: Tensor, taus: Tensor) -> State:
    k = step if adjoint else (taus.shape[-1] - 1) - step
    tau = slice_at(taus, k, -1)[..., None]
    return (
        _reflect(
            k, matrix, _vector(k, slice_at(reflectors, k, -1)), tau.conj() if adjoint else tau
        ),
    )


def _times_q(reflectors: Tensor, taus: Tensor, matrix: Tensor, adjoint: bool = False) -> Tensor:
    body = functools.partial(_apply, adjoint)
    return for_loop(taus.shape[-1], body, [matrix], [reflectors, taus])[0]


@decomposition("aten.linalg_householder_product", dtypes=LAPACK_DTYPES)
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """The leading columns of H_1 H_2 ... H_k."""
    decline_unless_loopable(tau.shape[-1])
    return _times_q(input, tau, identity(input, *input.shape[-2:]))


@decomposition("aten.ormqr", dtypes=LAPACK_DTYPES)
def ormqr(
    self: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    """The product with Q or its adjoint, a reflection at a time."""
    decline_unless_loopable(input2.shape[-1])
    if left:
        return _times_q(self, input2, input3, transpose)
    return _times_q(self, input2, input3.mT.conj(), not transpose).mT.conj()


@decomposition("aten.linalg_qr", dtypes=LAPACK_DTYPES)
def qr(A: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Q and R. In mode "r", Q is empty."""
    decline_unless_loopable(torch.sym_min(*A.shape[-2:]))
    factors, taus = aten.geqrf(A)
    rows = A.shape[-2]
    inner = rows if mode == "complete" else taus.shape[-1]
    q = A.new_empty(0) if mode == "r" else _times_q(factors, taus, identity(A, rows, inner))
    return q, factors.narrow(-2, 0, inner).triu()
