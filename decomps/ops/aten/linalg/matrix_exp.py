"""The matrix exponential, by scaling and squaring."""

import math

import torch
from torch import Tensor

from decomps.blocks.data_dependent import raise_if_any
from decomps.blocks.loops import State, is_unrolled, may_loop, while_loop
from decomps.blocks.matrices import identity
from decomps.core.registry import decomposition
from metas.checks import INEXACT, guard_or_false

_DEGREE = 18
# The norms up to which the Taylor polynomial is exact to rounding, and cancels little.
_MAX_NORM = {torch.float32: 2.0, torch.float64: 1.0}
_SQUARINGS_WITHOUT_A_LOOP = 40


def _taylor(a: Tensor) -> Tensor:
    """Horner's rule in a^3 (Paterson and Stockmeyer)."""
    one, square = identity(a, *a.shape[-2:]), a @ a
    cube = square @ a
    total = cube * (1 / math.factorial(_DEGREE))
    for k in range(_DEGREE - 3, -1, -3):
        first, second, third = (1 / math.factorial(k + i) for i in range(3))
        total = (total + third * square + second * a) + first * one
        total = cube @ total if k else total
    return total


def _square(power: Tensor, remaining: Tensor) -> State:
    return torch.where(remaining > 0, power @ power, power), remaining - 1


@decomposition("aten.linalg_matrix_exp", dtypes=INEXACT)
def matrix_exp(self: Tensor) -> Tensor:
    """exp(A / 2^s)^(2^s). The backward calls this op on a matrix twice the size."""
    if guard_or_false(self.numel() == 0) or guard_or_false(self.shape[-1] == 1):
        return self.exp()
    unrolls = is_unrolled(self.shape[-1] // 2) or not may_loop()
    norm = self.abs().sum(-2, keepdim=True).amax(-1, keepdim=True)
    squarings = (norm / _MAX_NORM[norm.dtype]).log2().ceil().clamp(min=0)
    squarings = torch.where(norm.isfinite(), squarings, 0)
    state: State = (_taylor(self * torch.pow(0.5, squarings)), squarings)
    if unrolls:
        text = f"without a loop, the norm must be below 2^{_SQUARINGS_WITHOUT_A_LOOP}"
        raise_if_any(squarings > _SQUARINGS_WITHOUT_A_LOOP, text)
        for _ in range(_SQUARINGS_WITHOUT_A_LOOP):
            state = _square(*state)
    else:
        state = while_loop(lambda _, remaining: (remaining > 0).any(), _square, state, ())
    return torch.where(norm.isfinite(), state[0], math.nan)
