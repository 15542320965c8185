"""Core ops that only move elements, from view, permute, expand, slice, cat and gather."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from decomps.blocks.indexing import along, arange, floor_div
from decomps.blocks.storage import mark_as_view_copy, may_copy_a_view, strided_copy
from decomps.core.entry import backend_supports
from decomps.core.registry import decomposition
from metas import checks
from metas.checks import Size, guard_or_false, require

aten = torch.ops.aten


@decomposition("aten.alias.default", use_meta=False)
def alias(self: Tensor) -> Tensor:
    return self.permute(list(range(self.ndim)))


@decomposition("aten.unsqueeze.default", use_meta=False)
def unsqueeze(self: Tensor, dim: int) -> Tensor:
    dim = checks.dimension("dim", dim, self.ndim + 1)
    return self.view((*self.shape[:dim], 1, *self.shape[dim:]))


@decomposition("aten.squeeze.dims", use_meta=False)
def squeeze(self: Tensor, dim: Sequence[int]) -> Tensor:
    dims = [checks.dimension("dim", d, self.ndim) for d in dim]
    require(len(set(dims)) == len(dims), "dim {} names a dimension twice", dim)
    sizes = enumerate(self.shape)
    return self.view([n for d, n in sizes if not (d in dims and guard_or_false(n == 1))])


@decomposition("aten.select.int", use_meta=False)
def select(self: Tensor, dim: int, index: Size) -> Tensor:
    require(self.ndim > 0, "self must not be 0-D", error=IndexError)
    dim = checks.dimension("dim", dim, self.ndim)
    size = self.shape[dim]
    for holds in (index >= -size, index < size):
        require(holds, "index {} is out of range for size {}", index, size, error=IndexError)
    start = index + size if guard_or_false(index < 0) else index
    start = start if isinstance(index, int) else index % size
    return aten.slice(self, dim, start, start + 1).view((*self.shape[:dim], *self.shape[dim + 1 :]))


@decomposition("aten.split_with_sizes.default", use_meta=False)
def split_with_sizes(self: Tensor, split_sizes: Sequence[Size], dim: int = 0) -> list[Tensor]:
    require(self.ndim > 0, "self must not be 0-D")
    size = self.shape[checks.dimension("dim", dim, self.ndim)]
    for part in split_sizes:
        require(part >= 0, "split_sizes must not be negative, got {}", split_sizes)
    require(sum(split_sizes) == size, "split_sizes {} must add up to {}", split_sizes, size)
    ends = itertools.accumulate(split_sizes, initial=0)
    return [aten.slice(self, dim, start, end) for start, end in itertools.pairwise(ends)]


@decomposition("aten.flip.default", upcast=False)
def flip(self: Tensor, dims: Sequence[int]) -> Tensor:
    """Element n - 1 - i along each dimension."""
    for dim in dims if self.ndim else ():
        self = self.index_select(dim, (self.shape[dim] - 1) - arange(self.shape[dim], self))
    return self


@decomposition("aten.repeat.default", upcast=False)
def repeat(self: Tensor, repeats: Sequence[Size]) -> Tensor:
    """A new dimension before each repeated one, expanded and merged with it."""
    self = self[(None,) * (len(repeats) - self.ndim)]
    for dim, count in enumerate(repeats):
        if not guard_or_false(count == 1):
            self = self.unsqueeze(dim).expand((*self.shape[:dim], count, *self.shape[dim:]))
            self = self.flatten(dim, dim + 1)
    return self


@decomposition("aten.copy.default", upcast=False)
def copy(self: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    """`src`, in the shape and dtype of `self`."""
    checks.expands_to("src", src, self.shape)
    return src.to(self.device, self.dtype).expand(self.shape)


@decomposition("aten.slice_scatter.default", upcast=False)
def slice_scatter(
    self: Tensor,
    src: Tensor,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Tensor:
    """What lies before the slice, `src`, and the rest. With a step, each place picks its source."""
    size, count = self.shape[dim], src.shape[dim]
    first = 0 if start is None else start
    first = torch.sym_max(first + size, 0) if guard_or_false(first < 0) else first
    src = src.to(self.dtype)
    if guard_or_false(count == 0):
        return self
    if guard_or_false(step == 1):
        before, after = aten.slice(self, dim, 0, first), aten.slice(self, dim, first + count, size)
        return torch.cat([before, src, after], dim)
    offset = arange(size, self) - first
    place = floor_div(offset, step).clamp(0, count - 1)
    is_written = along(place * step == offset, dim, self.ndim)
    return torch.where(is_written, src.index_select(dim, place), self)


@decomposition("aten.as_strided.default", use_meta=False)
def as_strided(
    self: Tensor, size: Sequence[Size], stride: Sequence[Size], storage_offset: Size | None = None
) -> Tensor:
    """The elements of the storage at offset + sum of index times stride."""
    require(len(size) == len(stride), "size and stride must have the same length")
    for value in (*size, *stride, storage_offset or 0):
        require(value >= 0, "size, stride and storage_offset must not be negative")
    return strided_copy(self, size, stride, storage_offset)


@decomposition("aten.diagonal.default", use_meta=False)
def diagonal(self: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Every (columns + 1)th element of the flattened matrices."""
    dims = [checks.dimension("dim", d, self.ndim) for d in (dim1, dim2)]
    require(dims[0] != dims[1], "dim1 and dim2 must differ")
    matrices = self.movedim(dims, (-2, -1))
    matrices = aten.slice(matrices, -1 if offset > 0 else -2, abs(offset), None)
    *batch, rows, columns = matrices.shape
    length = torch.sym_min(rows, columns)
    *outer, down, right = matrices.stride()
    view = ([*batch, length], [*outer, down + right])
    if backend_supports(aten.as_strided.default, matrices, *view) or not may_copy_a_view():
        return matrices.as_strided(*view)
    read = matrices.flatten(-2).index_select(-1, arange(length, self) * (columns + 1))
    return mark_as_view_copy(read)
