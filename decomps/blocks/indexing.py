"""Gathers and scatters that tolerate missing elements.

An index equal to the size points at a spare slot: it reads as the fill value, and what is written
there is dropped. Unlike a multiplication by a mask, this lets no NaN or infinity leak, and unlike
a clamped index it works on an empty tensor.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from decomps.blocks.replacing import replaceable
from metas.checks import Size, guard_or_false


def arange(size: Size, like: Tensor) -> Tensor:
    return torch.arange(size, device=like.device)


def trailing(tensor: Tensor, ndim: int) -> Tensor:
    """`tensor` with dimensions of size 1 appended, up to `ndim`."""
    return tensor[(..., *[None] * (ndim - tensor.ndim))] if tensor.ndim < ndim else tensor


def pad(tensor: Tensor, dim: int, before: Size, after: Size, fill: float = 0) -> Tensor:
    untouched = [0, 0] * (tensor.ndim - 1 - dim % tensor.ndim)
    return torch.constant_pad_nd(tensor, [*untouched, before, after], fill)


def or_spare(index: Tensor, valid: Tensor, size: Size) -> Tensor:
    """`index` where it is valid, the spare slot elsewhere."""
    return torch.where(valid, index, torch.full_like(index, size))


@replaceable
def select_rows(source: Tensor, index: Tensor) -> Tensor:
    """`source[index]`, for a vector of indices that are known, or checked, to be in range."""
    return source.index_select(0, index)


@replaceable
def take_rows(source: Tensor, index: Tensor, fill: Size | float = 0) -> Tensor:
    """`source[index]`. The cost does not grow with `source`, unless `source` may be empty."""
    size, flat = source.shape[0], index.flatten()
    if isinstance(fill, float) and not (source.is_floating_point() or source.is_complex()):
        fill = int(fill)
    if guard_or_false(size > 0):
        rows = source.index_select(0, flat.clamp(max=size - 1))
        rows = torch.where(trailing(flat < size, source.ndim), rows, source.new_full((), fill))
    else:
        rows = pad(source, 0, 0, 1, fill).index_select(0, flat)
    return rows if index.ndim == 1 else rows.view((*index.shape, *source.shape[1:]))


def _spread(index: Tensor, shape: Sequence[Size]) -> Tensor:
    return trailing(index.long(), len(shape)).expand(shape)


@replaceable
def take(source: Tensor, dim: int, index: Tensor, fill: float = 0) -> Tensor:
    """`gather`, with an index that broadcasts over the other dimensions, aligned at the front."""
    dim %= source.ndim
    shape = (*source.shape[:dim], index.shape[dim], *source.shape[dim + 1 :])
    return pad(source, dim, 0, 1, fill).gather(dim, _spread(index, shape))


@replaceable
def reduce_into(
    size: Size, dim: int, index: Tensor, values: Tensor, reduce: str = "sum", initial: float = 0
) -> Tensor:
    """Combine `values` into `size` slots along `dim`. `index` broadcasts as in `take`."""
    dim %= values.ndim
    slots = values.new_full((*values.shape[:dim], size + 1, *values.shape[dim + 1 :]), initial)
    index = _spread(index, values.shape)
    if reduce == "sum":
        return slots.scatter_add(dim, index, values).narrow(dim, 0, size)
    return slots.scatter_reduce(dim, index, values, reduce).narrow(dim, 0, size)


def add_rows(size: Size, index: Tensor, rows: Tensor) -> Tensor:
    """`result[index[i]] += rows[i]`, from zeros."""
    return reduce_into(size, 0, index, rows)


def count(size: Size, index: Tensor) -> Tensor:
    """How often each of `range(size)` occurs along the last dimension of `index`."""
    return reduce_into(size, -1, index, torch.ones_like(index, dtype=torch.int64))


def floor_div(a: Tensor, b: Size | Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode="floor")


def along(vector: Tensor, dim: int, ndim: int) -> Tensor:
    """`vector`, shaped to broadcast along `dim` of a tensor of rank `ndim`."""
    return trailing(vector, ndim - dim % ndim)


def scalar(value: Size | float, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A number as a 0-D tensor. A size stays symbolic in it, as it would not in a float."""
    return like.new_full((), value, dtype=dtype)
