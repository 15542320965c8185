"""Jacobi's plane rotations, for Hermitian eigenvalues and for singular values.

In round r, column i is paired with column r - i modulo n. These pairs are disjoint, so a round is
a few operations on the whole matrix, and n rounds, a sweep, meet every pair. A pair that is done
is not rotated, so a matrix's result does not depend on the others in its batch.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from decomps.blocks import jacobi_unrolled
from decomps.blocks.indexing import arange, scalar
from decomps.blocks.loops import State, decline_unless_loopable, is_unrolled, may_loop, while_loop
from decomps.blocks.matrices import adjoint, diagonal, real_part, row_and_column, squared_abs
from decomps.core.diagnostics import NeedsLoop
from decomps.core.entry import current_options
from metas.checks import Size

_MAX_SWEEPS = 80


class Rotations(NamedTuple):
    partner: Tensor
    tangent: Tensor
    """The tangent of each angle, times the phase of the element that the rotation zeroes."""

    def rotate(self, matrix: Tensor) -> Tensor:
        """c x - s y, as a correction to x, which keeps small angles orthogonal (Rutishauser)."""
        secant = (1 + squared_abs(self.tangent)).sqrt()[..., None, :]
        sine, half = (self.tangent[..., None, :] / below for below in (secant, secant + 1))
        return matrix - sine * (matrix.index_select(-1, self.partner) + half.conj() * matrix)


def _partners(round: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
    own = arange(matrix.shape[-1], matrix)
    return own, (round - own).remainder(scalar(matrix.shape[-1], own))


def _for_each_column(lower: Tensor, own: Tensor, partner: Tensor) -> Tensor:
    """The element (partner, own) of a Hermitian matrix, from that in its lower triangle."""
    return torch.where(own < partner, lower, lower.conj()) if lower.is_complex() else lower


def _rotations(
    own: Tensor, partner: Tensor, squares: Tensor, coupling: Tensor, is_needed: Tensor
) -> Rotations:
    """The smaller of the angles that diagonalise each 2 by 2 block."""
    gap, twice = squares.index_select(-1, partner) - squares, 2 * coupling
    size = gap.abs() + twice.abs()
    gap, twice = gap / size, twice / size
    tangent = twice / (gap.abs() + (gap * gap + squared_abs(twice)).sqrt())
    tangent = torch.where((gap < 0) | ((gap == 0) & (partner < own)), -tangent, tangent)
    return Rotations(partner, torch.where(is_needed & (partner != own), tangent, 0))


def _hermitian_round(round: Tensor, matrix: Tensor, *vectors: Tensor) -> tuple[Tensor, State]:
    own, partner = _partners(round, matrix)
    values, eps = real_part(diagonal(matrix)), torch.finfo(matrix.dtype).eps
    # Both columns of a pair read the same element, so that they agree on the angle.
    coupling = matrix[..., torch.maximum(own, partner), torch.minimum(own, partner)]
    coupling = _for_each_column(coupling, own, partner)
    beside = (values * values.index_select(-1, partner)).abs().sqrt().clamp(min=eps)
    is_needed = (coupling.abs() > eps / 2 * beside) & (partner != own)
    rotations = _rotations(own, partner, values, coupling, is_needed)
    rotated = rotations.rotate(adjoint(rotations.rotate(matrix)))
    row, column = row_and_column(matrix)
    rotated = torch.where((row == partner) & is_needed[..., None, :], 0, rotated)
    values = values - real_part(rotations.tangent.conj() * coupling)
    rotated = torch.where(row == column, values[..., None, :], rotated)
    return is_needed, (rotated, *map(rotations.rotate, vectors))


def _one_sided_round(round: Tensor, matrix: Tensor, *vectors: Tensor) -> tuple[Tensor, State]:
    own, partner = _partners(round, matrix)
    squares, eps = squared_abs(matrix).sum(-2), torch.finfo(matrix.dtype).eps
    coupling = (matrix * matrix.index_select(-1, partner).conj()).sum(-2)
    coupling = _for_each_column(
        coupling.index_select(-1, torch.minimum(own, partner)), own, partner
    )
    norms = squares.sqrt()
    other = norms.index_select(-1, partner)
    # A column of mere rounding errors would shrink for ever.
    is_needed = (coupling.abs() > 1.5 * eps * (norms * other)) & (partner != own)
    is_needed = is_needed & (torch.minimum(norms, other) > eps * eps)
    rotations = _rotations(own, partner, squares, coupling, is_needed)
    return is_needed, tuple(map(rotations.rotate, (matrix, *vectors)))


def decline_unless_supported(size: Size, dtype: torch.dtype) -> None:
    """A target's limit for unrolling counts rounds, of which there are many for each column."""
    decline_unless_loopable(size)
    if current_options().target and not may_loop():
        if not is_unrolled(size):
            raise NeedsLoop("it needs a loop, as the size of the matrix is not fixed")
        decline_unless_loopable(len(jacobi_unrolled.rounds(int(size), dtype)))


def _iterate(one_round: Callable[..., tuple[Tensor, State]], state: Sequence[Tensor]) -> State:
    size = state[0].shape[-1]
    if is_unrolled(size) and not (current_options().target and may_loop()):
        return jacobi_unrolled.iterate(state, is_one_sided=one_round is _one_sided_round)

    def condition(round: Tensor, idle: Tensor, *rest: Tensor) -> Tensor:
        return (idle < rest[-1]) & (round < _MAX_SWEEPS * rest[-1])

    def body(round: Tensor, idle: Tensor, *rest: Tensor) -> State:
        is_needed, rotated = one_round(round, *rest[:-1])
        return round + 1, torch.where(is_needed.any(), 0, idle + 1), *rotated

    zero = scalar(0, state[0], torch.int64)
    return while_loop(condition, body, (zero, zero, *state), (zero + size,))[2:]


def diagonalise(hermitian: Tensor, *vectors: Tensor) -> State:
    """J^H A J and each V J, for entries of at most about 1. The caller checks convergence."""
    return _iterate(_hermitian_round, (hermitian, *vectors))


def orthogonalise(matrix: Tensor, *vectors: Tensor) -> State:
    """A J with orthogonal columns (Hestenes), and each V J. The caller checks convergence."""
    return _iterate(_one_sided_round, (matrix, *vectors))
