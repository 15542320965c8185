"""`log_add_exp` as a series. CTC's recurrence would stall on calls of the maths library."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch._inductor.virtualized import ops

_REACH = 32
"""Terms that are further apart than this are too far for float32 to add."""


def _number(value: float) -> Any:
    return ops.constant(value, torch.float32)


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    total = _number(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = ops.fma(total, x, _number(coefficient))
    return total


def _expm1_near_0(x: Any, degree: int) -> Any:
    rest = _polynomial(x, [1 / math.factorial(k) for k in range(2, degree + 1)])
    return ops.fma(x * x, rest, x)


def _decay(gap: Any) -> Any:
    """exp(-gap) as the 32nd power of a series. Near 1, its distance from 1 is what is squared."""
    less_one = _expm1_near_0(gap * _number(-1 / _REACH), 5)
    for _ in range(3):
        less_one = less_one * (less_one + _number(2))
    root = less_one + _number(1)
    return (root * root) * (root * root)


def _log_from_1_to_2(x: Any) -> Any:
    """2 atanh((x - 1) / (x + 1))."""
    z = (x - _number(1)) / (x + _number(1))
    return z * _polynomial(z * z, [2 / k for k in range(1, 15, 2)])


def log_add_exp(a: Any, b: Any, dtype: torch.dtype) -> Any:
    """log(exp(a) + exp(b)). In float32, what it adds to the larger is right to 3e-7."""
    gap, one = ops.abs(a - b), ops.constant(1, dtype)
    if dtype == torch.float32:
        gap = ops.where(ops.lt(gap, _number(_REACH)), gap, _number(_REACH))
        return ops.maximum(a, b) + _log_from_1_to_2(one + _decay(gap))
    gap = ops.where(ops.eq(gap, gap), gap, ops.constant(math.inf, dtype))  # of two infinities
    return ops.maximum(a, b) + ops.log(one + ops.exp(ops.neg(gap)))
