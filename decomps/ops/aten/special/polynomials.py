"""The classical orthogonal polynomials, by their recurrences of three terms (DLMF 18.9).

As in the kernels, a degree is truncated, and a negative one gives 0.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from decomps.blocks.loops import State, decline_unless_loopable, for_loop, is_unrolled, while_loop
from decomps.blocks.precision import real_operands
from decomps.core.registry import decomposition
from metas.checks import SPECIAL_DTYPES, current_op

Operand: TypeAlias = Tensor | float
Rule = Callable[..., State]
"""From k, x, P_k, P_(k-1) and any further state: P_(k+1) and that state."""


def _operands(x: Operand, n: Operand) -> tuple[Tensor, Tensor, int | None]:
    """x, the degree, and the number of steps if the recurrence is unrolled."""
    steps: Any = max(int(n) - 1, 0) if isinstance(n, int | float) and math.isfinite(n) else n
    decline_unless_loopable(steps)
    steps = steps if is_unrolled(steps) else None
    argument, degree = torch.broadcast_tensors(*real_operands(x, n))
    return argument, torch.where(degree.abs() < 2.0**63, degree.trunc(), -1), steps


def _recur(rule: Rule, x: Tensor, n: Tensor, steps: int | None, *start: Tensor) -> Tensor:
    """P_n, from P_0 = 1 and from `start`, which is P_1 and any further state."""

    def advance(step: Tensor | int, last: Tensor, *rest: Tensor) -> State:
        *state, x, n = rest
        following, *further = rule(step + 1, x, last, *state)
        return torch.where(step + 1 < n, following, last), last, *further

    def condition(step: Tensor, last: Tensor, *rest: Tensor) -> Tensor:
        return ((step + 1 < rest[-1]) & ~last.isnan()).any()

    state, given = (start[0], torch.ones_like(x), *start[1:]), (x, n.long())
    if steps is None:
        counted = (given[1].new_zeros(()), *state)
        last = while_loop(condition, lambda k, *rest: (k + 1, *advance(k, *rest)), counted, given)[
            1
        ]
    else:
        last = for_loop(steps, advance, state, given)[0]
    return torch.where(n < 0, 0, torch.where(n == 0, 1, last))


def _parity(n: Tensor) -> Tensor:
    return 1 - 2 * (n % 2)


def _chebyshev_inside(kind: str, x: Tensor, n: Tensor) -> Tensor:
    """The trigonometric forms, for |x| <= 1, with their limits at the ends."""
    angle = x.acos()
    if kind == "t":
        value, right, left = (n * angle).cos(), torch.ones_like(n), torch.ones_like(n)
    elif kind == "u":
        value, right, left = ((n + 1) * angle).sin() / angle.sin(), n + 1, n + 1
    elif kind == "v":
        value = ((n + 0.5) * angle).cos() / (angle / 2).cos()
        right, left = torch.ones_like(n), 2 * n + 1
    else:
        value = ((n + 0.5) * angle).sin() / (angle / 2).sin()
        right, left = 2 * n + 1, torch.ones_like(n)
    return torch.where(x == 1, right, torch.where(x == -1, _parity(n) * left, value))


def _chebyshev_step(k: Any, x: Tensor, last: Tensor, before: Tensor, rise: Tensor) -> State:
    """For x >= 0. Beyond 1/2, the differences are carried, which round far less (Reinsch)."""
    rise = rise + 2 * (x - 1) * last
    # After two overflows, the kernels have inf - inf.
    return torch.where(x < 0.5, 2 * x * last - before, last + rise + 0 * before), rise


@decomposition("aten.special_chebyshev_polynomial_t", dtypes=SPECIAL_DTYPES)
@decomposition("aten.special_chebyshev_polynomial_u", dtypes=SPECIAL_DTYPES)
@decomposition("aten.special_chebyshev_polynomial_v", dtypes=SPECIAL_DTYPES)
@decomposition("aten.special_chebyshev_polynomial_w", dtypes=SPECIAL_DTYPES)
@decomposition("aten.special_shifted_chebyshev_polynomial_t", dtypes=SPECIAL_DTYPES)
@decomposition("aten.special_shifted_chebyshev_polynomial_u", dtypes=SPECIAL_DTYPES)
@decomposition("aten.special_shifted_chebyshev_polynomial_v", dtypes=SPECIAL_DTYPES)
@decomposition("aten.special_shifted_chebyshev_polynomial_w", dtypes=SPECIAL_DTYPES)
def chebyshev(x: Operand, n: Operand) -> Tensor:
    """P_(k+1) = 2 x P_k - P_(k-1). The shifted polynomials take 2 x - 1 for x."""
    x, n, steps = _operands(x, n)
    name = current_op()._opname
    x, kind = 2 * x - 1 if "shifted" in name else x, name[-1]
    is_closed = (n >= 0) & ((x.abs() == 1) | ((x.abs() < 1) & (n > 8)))
    size, sign = x.abs(), torch.where(x < 0, -1, torch.ones_like(x))
    slope, shift = {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}[kind]
    start = slope * size + shift * sign, slope * size + (shift * sign - 1)
    recurred = _recur(_chebyshev_step, size, torch.where(is_closed, 0, n), steps, *start)
    recurred = torch.where(x < 0, _parity(n) * recurred, recurred)
    return torch.where(is_closed, _chebyshev_inside(kind, x, n), recurred)


@decomposition("aten.special_hermite_polynomial_h", dtypes=SPECIAL_DTYPES, fixed={"scale": 2})
@decomposition("aten.special_hermite_polynomial_he", dtypes=SPECIAL_DTYPES, fixed={"scale": 1})
def hermite(x: Operand, n: Operand, *, scale: int) -> Tensor:
    """H_(k+1) = scale (x H_k - k H_(k-1)). NaN beyond the degree at which the kernels give up."""
    x, n, steps = _operands(x, n)
    is_beyond = n > (128 if x.dtype == torch.float32 else 512)
    degree = torch.where(is_beyond, 0, n)
    value = _recur(lambda k, x, p, q: (scale * (x * p - k * q),), x, degree, steps, scale * x)
    return torch.where(is_beyond, math.nan, value)


@decomposition("aten.special_laguerre_polynomial_l", dtypes=SPECIAL_DTYPES)
def laguerre(x: Operand, n: Operand) -> Tensor:
    """(k + 1) L_(k+1) = (2 k + 1 - x) L_k - k L_(k-1)."""
    x, n, steps = _operands(x, n)
    degree = torch.where(x == 0, n.clamp(max=0), n)
    return _recur(
        lambda k, x, p, q: (((2 * k + (1 - x)) * p - k * q) / (k + 1),), x, degree, steps, 1 - x
    )


@decomposition("aten.special_legendre_polynomial_p", dtypes=SPECIAL_DTYPES)
def legendre(x: Operand, n: Operand) -> Tensor:
    """(k + 1) P_(k+1) = (2 k + 1) x P_k - k P_(k-1)."""
    x, n, steps = _operands(x, n)
    degree = torch.where((x.abs() == 1) & (n > 0), n % 2, n)
    return _recur(
        lambda k, x, p, q: (((2 * k + 1) * x * p - k * q) / (k + 1),), x, degree, steps, x
    )
