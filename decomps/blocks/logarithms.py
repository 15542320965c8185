"""Logarithms of sums, in forms that neither cancel nor overflow."""

import math

import torch
from torch import Tensor


def log1p_excess(x: Tensor, log: Tensor) -> Tensor:
    """The e in log(1 + x) = x - (1 + e) x^2 / 2, to its last digits. Near 0 it is -2 x / 3.

    There it follows from the series of log(1 + x) = 2 atanh(x / (2 + x)). Elsewhere it follows from
    `log`, which is log(1 + x) as exactly as the caller knows it.
    """
    y = x / (2 + x)
    square, last = y * y, 11 if x.dtype == torch.float32 else 27
    series = square / (last + 2) + 1 / last
    for odd in range(last - 2, 1, -2):
        series = series * square + 1 / odd
    near = y * (-1 - (1 - y) * (1 - y) * series)
    return torch.where(square < 1 / 16, near, 2 * (1 - log / x) / x - 1)


def complex_log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    """log(exp a + exp b), on the branch of the operand with the larger real part."""
    is_first = torch.real(a) >= torch.real(b)
    high, low = torch.where(is_first, a, b), torch.where(is_first, b, a)
    top, bottom = torch.real(high), torch.real(low)
    infinite = torch.where(top < 0, low, (low.exp() + high.exp()).log())
    total = torch.where(top.isinf() & (top == bottom), infinite, high + (low - high).exp().log1p())
    nan = torch.view_as_complex(top.new_full((2,), math.nan))
    return torch.where(a.isnan() | b.isnan(), nan, total)
