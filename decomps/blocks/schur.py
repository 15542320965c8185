"""The shifted QR iteration (Francis, 1961), down to blocks of 1 by 1 and 2 by 2.

Shifts and deflation are those of LAPACK for small matrices, since they decide the order of the
eigenvalues. Each matrix of a batch has its own active block, and is left alone once it is done.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from decomps.blocks.indexing import arange, scalar
from decomps.blocks.loops import State, slice_at, while_loop
from decomps.blocks.matrices import (
    adjoint,
    binary_scale,
    diagonal,
    following,
    phase,
    pivot_magnitude,
    previous,
    real_part,
    row_and_column,
    squared_abs,
    subdiagonal,
)

_SWEEPS_PER_ROW = 30
_EXCEPTIONAL_SHIFT_PERIOD = 10
"""After so many sweeps without a deflation, an exceptional shift breaks the cycle."""


def negligible(dtype: torch.dtype) -> float:
    """Below this, a number's rounding errors underflow."""
    return torch.finfo(dtype).tiny / torch.finfo(dtype).eps


class Blocks(NamedTuple):
    """Matrices [[a, b], [c, d]]."""

    a: Tensor
    b: Tensor
    c: Tensor
    d: Tensor


def diagonal_blocks(matrix: Tensor) -> Blocks:
    """At each place, the block that ends there. The first is padded with zeros."""
    d = diagonal(matrix)
    return Blocks(previous(d), subdiagonal(matrix.mT), subdiagonal(matrix), d)


class Roots(NamedTuple):
    """The eigenvalues of a block are `far + i imag` and `near - i imag`; `near` is nearer to d."""

    far: Tensor
    near: Tensor
    imag: Tensor
    """Positive for the conjugate pair of a real block, and else 0."""
    offset: Tensor
    """`far - d`, without cancellation."""


def roots(blocks: Blocks) -> Roots:
    a, b, c, d = blocks
    half = (a - d) / 2
    size = half.abs() + b.abs().sqrt() * c.abs().sqrt()
    scale = binary_scale(size[..., None], -1)[..., 0]
    product = torch.where((b == 0) | (c == 0), 0, (b / scale) * (c / scale))
    discriminant = (half / scale) * (half / scale) + product
    if a.is_complex():
        root, imag = discriminant.sqrt(), torch.zeros_like(scale)
        root = root * phase(real_part(root * (half / scale).conj()))
    else:
        root = discriminant.clamp(min=0).sqrt() * phase(half)
        imag = (-discriminant).clamp(min=0).sqrt() * scale
    offset = half + root * scale
    far = d + offset
    near = torch.where(offset == 0, d, d - product * scale / (offset / scale))
    return Roots(far, torch.where(imag > 0, far, near), imag, offset)


def _reflect(k: Tensor, x: Tensor, h: Tensor, *vectors: Tensor) -> State:
    """P H P and each V P, for the reflection P that clears the column x below row k."""
    row, column = row_and_column(h)
    has_tail = ((row > k) & (x != 0)).any(-2, keepdim=True)
    x = x / x.abs().amax(-2, keepdim=True).clamp(min=torch.finfo(h.dtype).tiny)
    head, norm = slice_at(x, k, -2), squared_abs(x).sum(-2, keepdim=True).sqrt()
    reach = head.abs() + norm
    v = torch.where(has_tail, torch.where(row == k, 1, x / (phase(head) * reach)), 0)
    scaled, across = v * torch.where(has_tail, reach / norm, 0), adjoint(v)
    h = h - scaled * (across.mT * h).sum(-2, keepdim=True)
    h = torch.where((column == k - 1) & (row > k), 0, h)
    return tuple(m - (m * scaled.mT).sum(-1, keepdim=True) * across for m in (h, *vectors))


def _chase(state: State, bulge: Tensor, start: Tensor, last: Tensor) -> State:
    """Reflect by the column `bulge` at row `start`, and restore Hessenberg's form up to `last`."""

    def step(k: Tensor, h: Tensor, *rest: Tensor) -> State:
        *vectors, bulge, start, _ = rest
        x = torch.where(k > start, slice_at(h, (k - 1).clamp(min=0), -1), bulge)
        x = torch.where((row_and_column(h)[0] >= k) & (k >= start), x, 0)
        return k + 1, *_reflect(k, x, h, *vectors)

    given = (bulge[..., None], start[..., None], last)
    zero = scalar(0, last)
    return while_loop(lambda k, *rest: (k < rest[-1]).any(), step, (zero, *state), given)[1:]


def _is_split(blocks: Blocks) -> Tensor:
    """Where c is too small to move the eigenvalues (Ahues and Tisseur, 1997)."""
    a, b, d, gap = map(pivot_magnitude, (blocks.a, blocks.b, blocks.d, blocks.a - blocks.d))
    c, eps, floor = blocks.c.abs(), torch.finfo(a.dtype).eps, negligible(a.dtype)
    beside = torch.where(a + d == 0, previous(c) + following(c), a + d)
    total = torch.maximum(b, c) + torch.maximum(d, gap)
    coupling, separation = (
        torch.minimum(x, y) * (torch.maximum(x, y) / total) for x, y in ((b, c), (d, gap))
    )
    return (c <= floor) | ((c <= eps * beside) & (coupling <= (eps * separation).clamp(min=floor)))


def _last_true(mask: Tensor) -> Tensor:
    """The last index at which `mask` is true, or 0 if there is none."""
    return torch.where(mask, arange(mask.shape[-1], mask), 0).amax(-1, keepdim=True)


def _shift(blocks: Blocks, first: Tensor, last: Tensor, sweeps: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalue of the last block that is nearer to its corner, as `Roots` gives it."""
    corner = Blocks(*(each.gather(-1, last) for each in blocks))
    found = roots(corner)
    c, is_at_the_end = blocks.c.abs(), sweeps % (2 * _EXCEPTIONAL_SHIFT_PERIOD) == 0
    at_the_start, at_the_end = following(c), c
    if not blocks.c.is_complex():
        # LAPACK breaks a tie towards the larger one.
        found = found._replace(near=torch.where(corner.a == corner.d, found.far, found.near))
        at_the_start, at_the_end = at_the_start + following(at_the_start), c + previous(c)
    place = torch.where(is_at_the_end, last, first)
    size = torch.where(is_at_the_end, at_the_end, at_the_start).gather(-1, place)
    is_exceptional = sweeps % _EXCEPTIONAL_SHIFT_PERIOD == 0
    return (
        torch.where(is_exceptional, blocks.d.gather(-1, place) + 0.75 * size, found.near),
        torch.where(is_exceptional, 0.4375**0.5 * size, found.imag),
    )


def _bulges(blocks: Blocks, shift: Tensor, imag: Tensor) -> list[Tensor]:
    """For a sweep from each row: the first column of H - s; for a real H, of (H - s)(H - s*)."""
    top, below = blocks.d - shift, following(blocks.c)
    if top.is_complex():
        size = top.abs() + below.abs()
        return [top / size, below / size]
    size = top.abs() + imag + below.abs()
    below = below / size
    return [
        below * following(blocks.b) + top * (top / size) + imag * (imag / size),
        below * (top + following(top)),
        below * following(following(blocks.c)),
    ]


def _sweep(total: Tensor, before: Tensor, sweeps: Tensor, h: Tensor, *rest: Tensor) -> State:
    """Deflate, and take one step on the last block of more than two rows."""
    (row, index), blocks = row_and_column(h), diagonal_blocks(h)
    is_split = _is_split(blocks)
    h = torch.where((row == index + 1) & is_split[..., None], 0, h)
    blocks = blocks._replace(c=torch.where(is_split, 0, blocks.c))
    last = _last_true((blocks.c != 0) & (previous(blocks.c) != 0))
    first = _last_true(is_split & (index <= last))
    sweeps = torch.where(last == before, sweeps, 0) + 1
    head, *tail = bulges = _bulges(blocks, *_shift(blocks, first, last, sweeps))

    # The sweep starts further down if the fill that this causes is mere rounding.
    d, eps = pivot_magnitude(blocks.d), torch.finfo(h.dtype).eps
    fill = blocks.c.abs() * torch.stack(tail).abs().sum(0)
    nearby = d + following(d) if h.is_complex() else previous(d) + d + following(d)
    is_harmless = fill <= eps * pivot_magnitude(head) * nearby
    start = torch.maximum(first, _last_true(is_harmless & (index + len(tail) <= last)))
    bulge = torch.zeros_like(head)
    for down, each in enumerate(bulges):
        bulge = torch.where((index == start + down) & (last > 0), each.gather(-1, start), bulge)
    return total + 1, last, sweeps, *_chase((h, *rest[:-1]), bulge, start, last)


def block_triangular(matrix: Tensor, *vectors: Tensor) -> State:
    """Whether each matrix failed to converge, Q^H A Q, and each V Q."""
    size = matrix.shape[-1]
    zeros = matrix.new_zeros((*matrix.shape[:-2], 1), dtype=torch.int64)
    last = zeros + (size - 1)
    hessenberg = _chase((matrix, *vectors), torch.zeros_like(diagonal(matrix)), zeros, last)

    def condition(total: Tensor, last: Tensor, *rest: Tensor) -> Tensor:
        return (last > 0).any() & (total < rest[-1])

    most = _SWEEPS_PER_ROW * scalar(size, zeros).clamp(min=10)
    state = (scalar(0, zeros), last, zeros, *hessenberg)
    _, last, _, *results = while_loop(condition, _sweep, state, (most,))
    return last > 0, *results
