"""Jacobi's rounds for a graph without loops, where every node counts.

A round is one matrix I - D, applied by products. That is more arithmetic than rotating the columns
pair by pair, and half the nodes.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from decomps.blocks.indexing import arange
from decomps.blocks.loops import State
from decomps.blocks.matrices import adjoint, real_part, squared_abs

_TIE = 1e-30


class _Round(NamedTuple):
    """The constants of a round. The indices are into the flattened matrix."""

    partner_index: Tensor
    coupling_index: Tensor
    swap: Tensor
    tie: Tensor
    """Of opposite signs within a pair, so that equal diagonal elements rotate it one way."""
    floor: Tensor
    """Infinite for a column that has no partner."""


def _round(number: int, own: Tensor, floor: float, dtype: torch.dtype) -> _Round:
    size = own.shape[0]
    partner = (number - own) % size
    coupling = torch.maximum(own, partner) * size + torch.minimum(own, partner)
    swap, tie = (own[:, None] == partner).to(dtype), (partner - own).sign().to(dtype) * _TIE
    floors = torch.where(partner == own, torch.inf, torch.full_like(tie, floor))
    return _Round(partner * (size + 1), coupling, swap, tie, floors)


def _sweeps(size: int, dtype: torch.dtype) -> int:
    """Convergence is quadratic; this leaves one sweep more than any tested matrix needs."""
    return (
        size if size <= 2 else 2 * (size - 1).bit_length() + 2 + (dtype.to_real() == torch.float64)
    )


def rounds(size: int, dtype: torch.dtype) -> list[int]:
    numbers = range(size * _sweeps(size, dtype))
    return [each % size for each in numbers if size > 2 or each % 2]  # the others pair nothing


def iterate(state: Sequence[Tensor], is_one_sided: bool) -> State:
    """As `jacobi.diagonalise`, or with `is_one_sided` as `jacobi.orthogonalise`."""
    *batch, _, size = state[0].shape
    size, dtype, count = int(size), state[0].dtype.to_real(), math.prod(batch)
    eps, own = torch.finfo(dtype).eps, arange(size, state[0])
    diagonal, identity = own * (size + 1), (own[:, None] == own).to(dtype)
    # Twice the coupling is negligible below `relative` times the mean of its two diagonal elements.
    relative, floor = (3 * eps, torch.finfo(dtype).tiny) if is_one_sided else (eps, eps**4)
    round_of = functools.cache(lambda number: _round(number, own, floor, dtype))

    def correction(hermitian: Tensor, round: _Round) -> Tensor:
        flat, places = hermitian.reshape(count, 1, size * size), (diagonal, *round[:2])
        first, second, coupling = (flat.index_select(2, each) for each in places)
        if coupling.is_complex():
            first, second = real_part(first), real_part(second)
            coupling = torch.where(round.tie > 0, coupling, coupling.conj())
        gap, twice = second - first + round.tie, coupling + coupling
        square, product = squared_abs(twice), first * second
        bound = (product if is_one_sided else product.abs()) * relative**2 + round.floor
        tangent = twice / (gap + gap.sign() * (gap * gap + square).sqrt())
        tangent = torch.where(square > bound, tangent, 0)
        secant = (squared_abs(tangent) + 1).sqrt()
        return (round.swap + identity * (tangent.conj() / (secant + 1))) * (tangent / secant)

    rotated = [each.reshape(count, *each.shape[-2:]) for each in state]
    for number in rounds(size, dtype):
        matrix = rotated[0]
        step = correction(adjoint(matrix).bmm(matrix) if is_one_sided else matrix, round_of(number))
        rotated = [each - each.bmm(step) for each in rotated]
        if not is_one_sided:
            rotated[0] = rotated[0] - adjoint(step).bmm(rotated[0])
    return tuple(new.reshape(old.shape) for new, old in zip(rotated, state, strict=True))
