"""Parts of batched matrices."""

from collections.abc import Callable

import torch
from torch import Tensor

from decomps.blocks.indexing import arange, pad
from metas.checks import Size


def row_and_column(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The number of each row and of each column, shaped to broadcast."""
    return arange(matrix.shape[-2], matrix)[:, None], arange(matrix.shape[-1], matrix)


def diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(0, -2, -1)


def subdiagonal(matrix: Tensor) -> Tensor:
    """In each row, the element left of the diagonal; 0 in the first."""
    row, column = row_and_column(matrix)
    return torch.where(row == column + 1, matrix, 0).sum(-1)


def previous(vector: Tensor) -> Tensor:
    """At each place along the last dimension, the element before it; 0 at the first."""
    return pad(vector, -1, 1, 0)[..., :-1]


def following(vector: Tensor) -> Tensor:
    return pad(vector, -1, 0, 1)[..., 1:]


def identity(like: Tensor, rows: Size, columns: Size) -> Tensor:
    """Identity matrices, with the batch dimensions of `like`."""
    ones = (arange(rows, like)[:, None] == arange(columns, like)).to(like.dtype)
    return ones.expand(*like.shape[:-2], rows, columns)


def adjoint(matrix: Tensor) -> Tensor:
    return matrix.mT.conj()


def real_part(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.clone())[..., 0] if tensor.is_complex() else tensor


def in_any_part(test: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    """For a complex tensor, torch's own `isinf` and `isfinite` are not functional."""
    return test(torch.view_as_real(tensor.clone())).any(-1) if tensor.is_complex() else test(tensor)


def is_not_finite(tensor: Tensor) -> Tensor:
    return in_any_part(lambda part: ~part.isfinite(), tensor)


def squared_abs(tensor: Tensor) -> Tensor:
    """|z|^2, without the root that `abs` takes."""
    if not tensor.is_complex():
        return tensor * tensor
    parts = torch.view_as_real(tensor.clone())
    return (parts * parts).sum(-1)


def pivot_magnitude(tensor: Tensor) -> Tensor:
    """LAPACK compares complex numbers by |re| + |im|."""
    return torch.view_as_real(tensor).abs().sum(-1) if tensor.is_complex() else tensor.abs()


def phase(tensor: Tensor) -> Tensor:
    """z / |z|; 1 for 0, and for a complex number so small that the quotient is inexact."""
    if not tensor.is_complex():
        return 1 - 2 * (tensor < 0).to(tensor.dtype)
    size = tensor.abs()
    return torch.where(size > torch.finfo(size.dtype).tiny, tensor / size, 1)


def from_lower(matrix: Tensor, is_hermitian: bool = True) -> Tensor:
    """The Hermitian or symmetric matrix with this lower triangle."""
    row, column = row_and_column(matrix)
    if not (is_hermitian and matrix.is_complex()):
        return torch.where(row >= column, matrix, matrix.mT)
    upper = torch.where(row == column, real_part(matrix), adjoint(matrix))
    return torch.where(row > column, matrix, upper)


def swapped(index: Tensor, one: int | Tensor, other: Tensor) -> Tensor:
    """`index`, with two of its values exchanged."""
    return torch.where(index == one, other, torch.where(index == other, one, index))


def take_columns(matrix: Tensor, order: Tensor) -> Tensor:
    """The columns that `order` names, for each matrix of the batch."""
    return matrix.gather(-1, order[..., None, :].expand(*matrix.shape[:-1], order.shape[-1]))


def permuted(matrix: Tensor, order: Tensor) -> Tensor:
    """`matrix`, with both its rows and its columns in this order."""
    return take_columns(matrix, order).gather(-2, order[..., None].expand(matrix.shape))


def with_batch_of(other: Tensor, matrix: Tensor) -> Tensor:
    batch = torch.broadcast_shapes(other.shape[:-2], matrix.shape[:-2])
    return matrix.expand(*batch, *matrix.shape[-2:])


def first_failure(fails: Tensor) -> Tensor:
    """LAPACK's `info`: the first true place along the last dimension, from 1; or 0."""
    return pad(fails.int(), -1, 1, 0).argmax(-1).int()


def binary_scale(tensor: Tensor, *dims: int) -> Tensor:
    """A power of 2 near the largest magnitude. Dividing by it is exact, and squares stay finite."""
    largest = tensor.abs().amax(dims, keepdim=True)
    reach = 125 if largest.dtype == torch.float32 else 1021
    return torch.pow(2.0, largest.log2().floor().clamp(-reach, reach))


def column_norms(matrix: Tensor) -> Tensor:
    """The norm of each column, as a row, without overflow or underflow."""
    scale = binary_scale(matrix, -2)
    return (matrix.abs() / scale).square().sum(-2, keepdim=True).sqrt() * scale


def orientation(vectors: Tensor, real_row: int = 0) -> Tensor:
    """A sign for each column, which makes its product with 1 / (i + pi) positive.

    Unlike the sign of the largest element, this meets no tie in matrices with a symmetry. For
    complex columns it is a phase, which also makes one row real, as LAPACK's do.
    """
    if vectors.is_complex():
        rotation = phase(vectors.select(-2, real_row)).conj()[..., None, :]
        return rotation * orientation(real_part(vectors * rotation))
    weights = 1 / (row_and_column(vectors)[0].to(vectors.dtype) + torch.pi)
    return 1 - 2 * ((vectors * weights).sum(-2, keepdim=True) < 0).to(vectors.dtype)
