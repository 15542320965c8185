"""The discrete Fourier transform by matrix products, on pairs of real tensors."""

import math
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.indexing import arange, pad, scalar
from decomps.blocks.pairs import Pair, product
from metas.checks import Size

_DIRECT = 128
"""Up to this length, one product with the whole matrix. Longer ones are split."""


def _twiddles(steps: Tensor, n: Size, like: Tensor) -> Pair:
    """exp(-2 pi i steps / n). Whole turns are taken off exactly, before any rounding."""
    whole = scalar(n, steps)
    steps = steps % whole
    steps = torch.where(2 * steps > whole, steps - whole, steps)
    angle = steps.to(like.dtype) / whole.to(like.dtype) * (-2 * math.pi)
    # The sine of pi, rounded, is not 0; the highest frequency of a real signal must be real.
    return Pair(angle.cos(), torch.where(2 * steps == whole, 0, angle.sin()))


def _each(x: Any, function: Any) -> Any:
    return x.map(function) if isinstance(x, Pair) else function(x)


def _twiddle_matrix(rows: Size, columns: Size, n: Size, like: Tensor) -> Pair:
    return _twiddles(arange(rows, like)[:, None] * arange(columns, like), n, like)


def _by_convolution(x: Any, n: int, like: Tensor) -> Pair:
    """For a length with no small factor: jk = (j^2 + k^2 - (k - j)^2) / 2 (Bluestein)."""
    size = 1 << (2 * n - 2).bit_length()
    chirp = _twiddles(arange(n, like) * arange(n, like), 2 * n, like)
    place = arange(size, like)
    lag = torch.minimum(place, size - place)
    kernel = transform(_twiddles(lag * lag, 2 * n, like).conjugate())
    spectrum = transform((chirp * x).map(lambda part: pad(part, -1, 0, size - n))) * kernel
    return transform(spectrum.conjugate(), n).conjugate() * chirp / size


def transform(x: Pair | Tensor, count: Size | None = None) -> Pair:
    """The first `count` frequencies along the last dimension, or all."""
    like = x.real if isinstance(x, Pair) else x
    *batch, n = like.shape
    count = n if count is None else count
    if not isinstance(n, int) or n <= _DIRECT:
        return product(torch.matmul, x, _twiddle_matrix(n, count, n, like))
    rows = max(d for d in range(1, min(math.isqrt(n), _DIRECT) + 1) if n % d == 0)
    if rows == 1:
        return _by_convolution(x, n, like).map(lambda part: part[..., :count])
    # Transform the columns, multiply by twiddle factors, and transform the rows (Cooley and Tukey).
    columns = n // rows
    grid = _each(x, lambda part: part.reshape(*batch, rows, columns).mT)
    twiddled = transform(grid) * _twiddle_matrix(columns, rows, n, like)
    result = transform(twiddled.map(lambda part: part.mT), -(-count // rows))
    return result.map(lambda part: part.mT.flatten(-2)[..., :count])


def along(x: Pair | Tensor, dim: int, count: Size | None = None) -> Pair:
    moved = _each(x, lambda part: part.movedim(dim, -1))
    return transform(moved, count).map(lambda part: part.movedim(-1, dim))
