"""Functions as a few multiplications, for loops that a call of the maths library would stall."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch._inductor.virtualized import ops

_LN2_HEAD = 355 / 512
"""So short that its multiples are exact."""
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


def _reduced(x: Any) -> tuple[Any, Any]:
    """n and q, with exp(x) = 2^n (1 + q)."""
    n = ops.round(x * _number(1 / math.log(2)))
    rest = ops.fma(n, _number(_LN2_HEAD - math.log(2)), ops.fma(n, _number(-_LN2_HEAD), x))
    return n, _expm1_near_0(rest, 7)


def _power_of_two(n: Any) -> Any:
    """The float32 whose exponent field holds n."""
    bits = ops.to_dtype((n + _number(127)) * _number(1 << 23), torch.int32)
    return ops.to_dtype_bitcast(bits, torch.float32, torch.int32)


def _scale(x: Any, n: Any) -> Any:
    """x 2^n. It takes two steps, as 2^n may be out of range where the result is not."""
    half = ops.floor(n * _number(0.5))
    return x * _power_of_two(half) * _power_of_two(n - half)


def _at_most(x: Any, limit: float) -> Any:
    """NaN stays, in fewer steps than `ops.minimum` takes."""
    return ops.where(ops.gt(x, _number(limit)), _number(limit), x)


def exp(x: Any) -> Any:
    """Of a float32, right to 1.1 units in the last place."""
    n, q = _reduced(ops.where(ops.lt(x, _number(-104)), _number(-104), _at_most(x, 89)))
    return _scale(q + _number(1), n)


def expm1(x: Any) -> Any:
    """Of a float32, right to 2 units in the last place. 2^n may overflow before the result does."""
    n, q = _reduced(ops.where(ops.lt(x, _number(-20)), _number(-20), _at_most(x, 89)))
    half = _scale(_number(0.5), n)
    far = ops.fma(half, q, half - _number(0.5)) * _number(2)
    return ops.copysign(ops.where(ops.eq(n, _number(0)), q, far), x)


def erf(x: Any) -> Any:
    """Of a float32, right to 6e-7: formula 7.1.26 of Abramowitz and Stegun."""
    t = _number(1) / ops.fma(ops.abs(x), _number(0.3275911), _number(1))
    factor = t * _polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    n, q = _reduced(ops.neg(_at_most(x * x, 20)))
    return ops.copysign(_number(1) - factor * _scale(q + _number(1), n), x)


def sigmoid(x: Any) -> Any:
    return _number(1) / (_number(1) + exp(ops.neg(x)))


def tanh(x: Any) -> Any:
    """Of a float32, right to 3 units in the last place: m / (m + 2), for m = exp(2 x) - 1."""
    n, q = _reduced(_at_most(ops.abs(x), 10) * _number(2))
    power = _scale(_number(1), n)
    less_one = ops.fma(power, q, power - _number(1))
    return ops.copysign(less_one / (less_one + _number(2)), x)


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
