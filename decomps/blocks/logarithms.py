"""What is left of log(1 + x) once its leading terms, which would cancel, are taken away."""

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
