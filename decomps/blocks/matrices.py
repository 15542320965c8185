"""Parts of batched matrices."""

import torch
from torch import Tensor

from decomps.blocks.indexing import arange, pad
from metas.checks import Size


def row_and_column(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The number of each row and of each column, shaped to broadcast."""
    return arange(matrix.shape[-2], matrix)[:, None], arange(matrix.shape[-1], matrix)


def diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(0, -2, -1)


def identity(like: Tensor, rows: Size, columns: Size) -> Tensor:
    """With the batch dimensions of `like`."""
    ones = (arange(rows, like)[:, None] == arange(columns, like)).to(like.dtype)
    return ones.expand(*like.shape[:-2], rows, columns)


def adjoint(matrix: Tensor) -> Tensor:
    return matrix.mT.conj()


def real_part(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.clone())[..., 0] if tensor.is_complex() else tensor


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
    """As a row, without overflow or underflow."""
    scale = binary_scale(matrix, -2)
    return (matrix.abs() / scale).square().sum(-2, keepdim=True).sqrt() * scale


def orientation(vectors: Tensor) -> Tensor:
    """A sign for each column, which makes its product with 1 / (i + pi) positive.

    Unlike the sign of the largest element, this meets no tie in matrices with a symmetry.
    """
    weights = 1 / (row_and_column(vectors)[0].to(vectors.dtype) + torch.pi)
    return 1 - 2 * ((vectors * weights).sum(-2, keepdim=True) < 0).to(vectors.dtype)
