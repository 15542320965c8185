"""Eigenvalues and eigenvectors of general matrices, from the Schur form."""

from typing import NamedTuple

import torch
from torch import Tensor

from decomps.blocks import schur
from decomps.blocks.balancing import balance
from decomps.blocks.data_dependent import linalg_error_if_any, raise_if_any
from decomps.blocks.indexing import arange
from decomps.blocks.loops import State, Step, decline_unless_loopable, for_loop, may_loop, slice_at
from decomps.blocks.matrices import (
    adjoint,
    binary_scale,
    column_norms,
    diagonal,
    following,
    identity,
    is_not_finite,
    phase,
    previous,
    real_part,
    row_and_column,
    squared_abs,
)
from decomps.core.diagnostics import NeedsLoop
from decomps.core.registry import decomposition
from metas.checks import LAPACK_DTYPES, Size, guard_or_false, upper_bound


class _SchurForm(NamedTuple):
    """A = scale B T B^-1, where T is triangular but for blocks of 2 by 2."""

    t: Tensor
    basis: list[Tensor]
    """B, if it was asked for."""
    scale: Tensor
    """NaN where the iteration failed, so that a runtime without checks shows that too."""


def _has_closed_form(size: Size) -> bool:
    bound = upper_bound(size)
    return bound is not None and bound <= 2


def _decline_unless_iterable(size: Size) -> None:
    if not (may_loop() or _has_closed_form(size)):
        raise NeedsLoop(
            "above 2 by 2 it needs a loop, as the number of QR sweeps depends on the values"
        )
    decline_unless_loopable(size)


def _block_form(a: Tensor, with_basis: bool) -> _SchurForm:
    is_small, limits = _has_closed_form(a.shape[-1]), torch.finfo(a.dtype)
    is_invalid = is_not_finite(a).any(-1).any(-1, keepdim=True)
    a, similarity = balance(torch.where(is_invalid[..., None], 0, a), is_one_sweep=is_small)
    # A large matrix shrinks only until products are safe, so its small elements survive.
    scale = binary_scale(a, -2, -1)
    scale = scale / scale.clamp(1, limits.eps / limits.tiny**0.5)
    t, basis = a / scale, [similarity] * with_basis
    if not is_small:
        has_failed, t, *basis = schur.block_triangular(t, *basis)
        linalg_error_if_any(has_failed, "the algorithm failed to converge")
        is_invalid = is_invalid | has_failed
    return _SchurForm(t, basis, torch.where(is_invalid, torch.nan, scale[..., 0]))


def _with_imag(value: Tensor, imag: Tensor) -> Tensor:
    return value if value.is_complex() else torch.complex(value, imag)


def _values(blocks: schur.Blocks, roots: schur.Roots) -> Tensor:
    ends, starts = blocks.c != 0, following(blocks.c) != 0
    values = torch.where(ends, roots.near, torch.where(starts, following(roots.far), blocks.d))
    imag = torch.where(ends, roots.imag, 0)
    return _with_imag(values, following(imag) - imag)


def _rotation(blocks: schur.Blocks, roots: schur.Roots) -> Tensor:
    """The unitary matrix that makes every block triangular: its first column is an eigenvector."""
    ends, index = blocks.c != 0, arange(blocks.c.shape[-1], blocks.c)
    top = _with_imag(roots.offset, roots.imag)
    vector = torch.stack([top, blocks.c.to(top.dtype)], -2)
    vector = vector / binary_scale(vector, -2)
    cosine, sine = (vector / squared_abs(vector).sum(-2, keepdim=True).sqrt()).unbind(-2)
    cosine, sine = torch.where(ends, cosine, 0), torch.where(ends, sine, 0)
    middle = torch.where(ends | (following(blocks.c) != 0), following(cosine) + cosine.conj(), 1)
    below = torch.where(index[:, None] == index + 1, sine[..., None], 0)
    return torch.where(index[:, None] == index, middle[..., None], below - adjoint(below))


def _substitute(step: Step, x: Tensor, t: Tensor, values: Tensor, noise: Tensor) -> State:
    """One row of every eigenvector of T. A column shrinks where a division would make it grow."""
    k, (row, column) = (t.shape[-1] - 2) - step, row_and_column(t)
    total = (slice_at(t, k, -2).mT * x).sum(-2, keepdim=True)
    gap = values - slice_at(values, k, -1)
    # Equal eigenvalues are moved apart. Mere noise between them would make their vectors parallel.
    least = (torch.finfo(t.dtype).eps * values.abs()).clamp(min=schur.negligible(t.dtype))
    is_equal = gap.abs() < least
    total = torch.where(is_equal & (total.abs() <= noise), 0, total)
    gap = torch.where(is_equal, -least, gap)
    larger = torch.maximum(total.abs(), gap.abs())
    solved = torch.where(row == k, total / larger * phase(gap).conj(), x * (gap.abs() / larger))
    return (torch.where(column > k, solved, x),)


def _normalised(vectors: Tensor, values: Tensor, is_real: bool) -> Tensor:
    """Of length 1, with the largest element real. A real matrix gets real or conjugate vectors."""
    vectors = vectors / binary_scale(vectors, -2)
    place = squared_abs(vectors).argmax(-2, keepdim=True)
    rotation = phase(vectors.gather(-2, place)).conj()
    imag = torch.view_as_real(values)[..., None, :, 1]
    if is_real:  # as in LAPACK, a real vector keeps its sign
        rotation = torch.where(imag == 0, rotation * phase(real_part(rotation)), rotation)
    vectors, stays_real = vectors * rotation, row_and_column(vectors)[0] == place
    stays_real = stays_real | (imag == 0) if is_real else stays_real
    vectors = torch.where(stays_real, real_part(vectors), vectors)
    vectors = vectors / column_norms(vectors)
    return torch.where(imag < 0, previous(vectors).conj(), vectors) if is_real else vectors


@decomposition("aten._linalg_eigvals", dtypes=LAPACK_DTYPES)
@decomposition(
    "aten.linalg_eigvals", dtypes=LAPACK_DTYPES, replaces="leaves an op that is not core"
)
def eigvals(self: Tensor) -> Tensor:
    """Those of `eig`. A matrix that is not finite gives NaN, and does not raise."""
    _decline_unless_iterable(self.shape[-1])
    if guard_or_false(self.numel() == 0) or guard_or_false(self.shape[-1] == 1):
        return diagonal(self)
    form = _block_form(self, with_basis=False)
    blocks = schur.diagonal_blocks(form.t)
    return _values(blocks, schur.roots(blocks)) * form.scale


@decomposition("aten.linalg_eig", dtypes=LAPACK_DTYPES)
def eig(self: Tensor) -> tuple[Tensor, Tensor]:
    """Balancing, the QR iteration, and back substitution in the complex Schur form.

    The conjugate pairs of a real matrix are exact and adjacent, with the positive imaginary part
    first. The order is LAPACK's unless rounding decides it.
    """
    size = self.shape[-1]
    _decline_unless_iterable(size)
    raise_if_any(is_not_finite(self), "input tensor should not contain infs or NaNs")
    if guard_or_false(self.numel() == 0) or guard_or_false(size == 1):
        return diagonal(self), torch.ones_like(self)
    form = _block_form(self, with_basis=True)
    blocks = schur.diagonal_blocks(form.t)
    roots = schur.roots(blocks)
    values, rotation = _values(blocks, roots), _rotation(blocks, roots)
    t = adjoint(rotation) @ form.t.to(values.dtype) @ rotation
    across = values[..., None, :]
    noise = torch.finfo(t.dtype).eps * across.abs().amax(-1, keepdim=True)
    (x,) = for_loop(size - 1, _substitute, [identity(t, size, size)], [t, across, noise])
    vectors = form.basis[0].to(values.dtype) @ (rotation @ x)
    vectors = _normalised(vectors, values, is_real=not self.is_complex())
    return values * form.scale, torch.where(form.scale.isnan()[..., None], torch.nan, vectors)
