"""Reading and writing by index and by mask."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.data_dependent import outside, raise_if_any, read_size, require_in_range
from decomps.blocks.delegating import UNCHECKED, call_torch_decomposition
from decomps.blocks.indexing import add_rows, along, arange, count, or_spare, pad
from decomps.blocks.segments import last_started, offsets_of
from decomps.blocks.selecting import coordinates, true_positions
from decomps.core.registry import decomposition
from metas import checks
from metas.checks import INDICES, REALS, Size, guard_or_false

aten = torch.ops.aten
_ACCEPTS = "accepts negative indices, and sources of another shape or dtype"


def _checked_index(self: Tensor, dim: int, index: Tensor) -> tuple[int, Tensor]:
    require_in_range("index", index, self.shape[dim] if self.ndim else 1)
    return dim % max(self.ndim, 1), index.flatten().long()


@decomposition("aten.index_add.default", replaces=_ACCEPTS)
def index_add(self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    """`self[index[i]] += alpha source[i]` along `dim`."""
    dim, index = _checked_index(self, dim, index)
    base, source = torch.atleast_1d(self, source)
    if alpha != 1:
        source = source * source.new_full((), alpha)
    return aten.index_put(base, [*[None] * dim, index], source, True).view(self.shape)


@decomposition("aten.index_reduce", dtypes=REALS)
def index_reduce(
    self: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_reduce`, with the same index for every element of a slice."""
    checks.one_of("reduce", reduce, ("prod", "mean", "amax", "amin"))
    dim, index = _checked_index(self, dim, index)
    base, source = torch.atleast_1d(self, source)
    spread = along(index, dim, base.ndim).expand(source.shape)
    return base.scatter_reduce(dim, spread, source, reduce, include_self=include_self).view(
        self.shape
    )


@decomposition("aten.scatter.reduce", "aten.scatter.value_reduce")
def scatter_with_reduce(
    self: Tensor, dim: int, index: Tensor, src: Tensor | float, *, reduce: str
) -> Tensor:
    """`scatter_reduce` under the older names of its reductions."""
    values = src if isinstance(src, Tensor) else self.new_full(index.shape, src)
    if reduce == "add":
        return self.scatter_add(dim, index, values)
    return self.scatter_reduce(dim, index, values, "prod")


@decomposition("aten.put", upcast=False)
def put(self: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """`index_put` on the flattened tensor."""
    size = self.numel()
    raise_if_any(outside(index + size, 2 * size), "index out of range")
    if guard_or_false(index.numel() == 0):
        return self
    return (
        self.flatten().index_put((index.flatten(),), source.flatten(), accumulate).view(self.shape)
    )


@decomposition("aten.take", upcast=False, replaces="cannot trace a 0-D index")
def take(self: Tensor, index: Tensor) -> Tensor:
    """Elements of the flattened tensor."""
    size, flat = self.numel(), index.flatten()
    raise_if_any(outside(flat + size, 2 * size), "index out of range")
    return (
        self.flatten().index_select(0, torch.where(flat < 0, flat + size, flat)).view(index.shape)
    )


@decomposition("aten.masked_select", upcast=False)
def masked_select(self: Tensor, mask: Tensor) -> Tensor:
    """The elements where the broadcast mask is true."""
    values, mask = torch.broadcast_tensors(self, mask)
    return values.flatten().index_select(0, true_positions(mask.flatten()))


@decomposition("aten.masked_scatter_backward", upcast=False)
def masked_scatter_backward(grad_output: Tensor, mask: Tensor, sizes: Sequence[Size]) -> Tensor:
    """The masked elements, then zeros. Its size is known, unlike that of `masked_select`."""
    grad, mask = (t.flatten() for t in torch.broadcast_tensors(grad_output, mask))
    size, rank = math.prod(sizes), mask.cumsum(0) - 1
    return add_rows(size, or_spare(rank, mask & (rank < size), size), grad).view(sizes)


@decomposition("aten.repeat_interleave.Tensor", dtypes=INDICES)
def repeat_interleave(repeats: Tensor, *, output_size: Size | None = None) -> Tensor:
    """Each index i, `repeats[i]` times."""
    raise_if_any(repeats < 0, "repeats must not be negative")
    offsets = offsets_of(repeats)
    if output_size is None:
        return last_started(offsets, read_size(offsets[-1]))
    raise_if_any(offsets[-1] != output_size, "output_size must be the sum of repeats")
    return last_started(offsets, output_size)


@decomposition("aten.nonzero_static", upcast=False)
def nonzero_static(self: Tensor, *, size: Size, fill_value: int = -1) -> Tensor:
    """The coordinates of the first `size` nonzeros, then rows of `fill_value`."""
    mask = self.flatten() != 0
    found = coordinates(true_positions(mask, size), self.shape)
    return torch.where((arange(size, mask) < mask.sum())[:, None], found, fill_value)


@decomposition("aten.diagonal_scatter", upcast=False)
def diagonal_scatter(
    self: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """`src` on the diagonal, `self` elsewhere."""
    matrices = self.movedim((dim1, dim2), (-2, -1))
    row, column = arange(matrices.shape[-2], self)[:, None], arange(matrices.shape[-1], self)
    place = (row[:, 0] + min(offset, 0)).clamp(0, src.shape[-1])
    per_row = pad(src.to(self.dtype), -1, 0, 1).index_select(-1, place)[..., None]
    return torch.where(column - row == offset, per_row, matrices).movedim((-2, -1), (dim1, dim2))


@decomposition(
    "aten.select_scatter", upcast=False, replaces="promotes the dtype, and broadcasts src"
)
def select_scatter(self: Tensor, src: Tensor, dim: int, index: Size) -> Tensor:
    """`src` at `index`, `self` elsewhere."""
    size = self.shape[dim]
    # IREE has no remainder of dynamic sizes.
    place = (index + size if index < 0 else index) if isinstance(index, int) else index % size
    is_there = along(arange(size, self) == place, dim, self.ndim)
    return torch.where(is_there, src.to(self.dtype).unsqueeze(dim), self)


@decomposition(
    "aten.select_backward.default", upcast=False, replaces="takes eight ops where two do"
)
def select_backward(
    grad_output: Tensor, input_sizes: Sequence[Size], dim: int, index: Size
) -> Tensor:
    """The gradient at `index`, among zeros."""
    size, dim = input_sizes[dim], dim % len(input_sizes)
    if isinstance(size, int) and isinstance(index, int):
        return pad(grad_output.unsqueeze(dim), dim, index % size, size - 1 - index % size)
    return grad_output.new_zeros(input_sizes).select_scatter(grad_output, dim, index)


def _triangle(starts: Tensor, ends: Tensor, size: Size) -> Tensor:
    offsets = offsets_of(ends - starts)
    row = last_started(offsets, size)
    return torch.stack([row, arange(size, row) + (starts - offsets[:-1]).index_select(0, row)])


def _below(rows: Size, columns: Size, offset: int) -> Size:
    return sum(min(max(row + offset + 1, 0), columns) for row in range(rows))


@decomposition("aten.block_diag.default", upcast=False, replaces="promotes 0-D blocks as matrices")
def block_diag(tensors: Sequence[Tensor]) -> Tensor:
    """Torch's entry, on blocks of their common dtype."""
    if not tensors:
        return torch.empty(1, 0)
    dtype = checks.common_dtype(*tensors)
    return call_torch_decomposition([each.to(dtype) for each in tensors])


@decomposition("aten.tril_indices")
def tril_indices(row: int, col: int, offset: int = 0, **options: Any) -> Tensor:
    """Row r holds the columns up to r + offset."""
    ends = (torch.arange(row, device=options.get("device")) + offset + 1).clamp(0, col)
    return _triangle(torch.zeros_like(ends), ends, _below(row, col, offset))


@decomposition("aten.triu_indices")
def triu_indices(row: int, col: int, offset: int = 0, **options: Any) -> Tensor:
    """Row r holds the columns from r + offset."""
    starts = (torch.arange(row, device=options.get("device")) + offset).clamp(0, col)
    return _triangle(starts, torch.full_like(starts, col), row * col - _below(row, col, offset - 1))


@decomposition(
    "aten.index_fill.int_Tensor",
    "aten.index_fill.int_Scalar",
    upcast=False,
    replaces="refuses a value of another dtype",
)
def index_fill(self: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    """`value` in every slice that `index` names."""
    base = torch.atleast_1d(self)
    size, index = base.shape[dim], index.flatten()
    raise_if_any(outside(index + size, 2 * size), "index out of range")
    value = value if isinstance(value, Tensor) else self.new_full((), value)
    is_named = count(size, torch.where(index < 0, index + size, index)) > 0
    return torch.where(along(is_named, dim, base.ndim), value.to(self.dtype), base).view(self.shape)


@decomposition("aten.index_copy.default", upcast=False, replaces=UNCHECKED)
def index_copy(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`self[index[i]] = source[i]` along `dim`. A negative index is an error."""
    require_in_range("index", index, self.shape[dim] if self.ndim else 1)
    return call_torch_decomposition(self, dim, index, source)
