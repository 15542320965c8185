"""Views that are not core, the copying forms of views, and writes through strides."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from decomps.blocks import bits
from decomps.blocks.data_dependent import raise_if_any
from decomps.blocks.storage import (
    mark_as_view_copy,
    may_copy_a_view,
    require_own_storage,
    storage_extent,
    strided_indices,
)
from decomps.core.diagnostics import Declined
from decomps.core.entry import backend_supports
from decomps.core.layout import match_layout
from decomps.core.registry import decomposition
from metas import checks
from metas.checks import COMPLEXES, Size, require
from metas.outputs import infer_outputs

aten = torch.ops.aten


@decomposition("aten.unfold", use_meta=False)
def unfold(self: Tensor, dimension: int, size: Size, step: Size) -> Tensor:
    """Windows along a dimension, as a view."""
    dim = checks.dimension("dimension", dimension, self.ndim)
    length, stride = (self.shape[dim], self.stride(dim)) if self.ndim else (1, 1)
    require(size >= 0 and size <= length, "size must be in [0, {}], got {}", length, size)
    require(step > 0, "step must be positive, got {}", step)
    shape, strides = [*self.shape, size], [*self.stride(), stride]
    if self.ndim:
        shape[dim], strides[dim] = (length - size) // step + 1, stride * step
    if backend_supports(aten.as_strided.default, self, shape, strides) or not may_copy_a_view():
        return self.as_strided(shape, strides)
    if self.ndim == 0:
        return self[None][:size]
    windows = strided_indices(0, [shape[dim], size], [step, 1], self)
    read = self.index_select(dim, windows.flatten()).unflatten(dim, windows.shape)
    return mark_as_view_copy(read.movedim(dim + 1, -1))


def _reinterpreted(self: Tensor, dtype: torch.dtype) -> Tensor:
    if self.dtype == dtype:
        return self
    if self.is_complex():
        return _reinterpreted(torch.view_as_real(self).flatten(-2 if self.ndim else 0), dtype)
    if dtype.is_complex:
        parts = _reinterpreted(self.reshape(self.shape or 1), dtype.to_real())
        pairs = parts.unflatten(-1, (parts.shape[-1] // 2, 2))
        return torch.view_as_complex(pairs.clone(memory_format=torch.contiguous_format))
    if self.is_floating_point() and self.itemsize != dtype.itemsize and self.itemsize > 1:
        # Such floats are often mere storage for packed integers, whose every bit counts.
        raise_if_any(self.isnan(), "self holds a NaN, whose bits Core ATen cannot read")
    return bits.from_bits(bits.regrouped(bits.bits_of(self), self.itemsize, dtype.itemsize), dtype)


@decomposition("aten.view_copy.dtype", use_meta=False)
def copy_as_dtype(self: Tensor, dtype: torch.dtype) -> Tensor:
    """The same bytes, read as another dtype. If the sizes differ, so does the last dimension."""
    expected, _ = infer_outputs(aten.view_copy.dtype, (self, dtype), {})
    if not {self.dtype, dtype} <= {*bits.READABLE, *COMPLEXES} or sys.byteorder != "little":
        raise Declined(f"the bits of {self.dtype} or of {dtype} have no Core ATen form")
    result = _reinterpreted(self, dtype)
    return match_layout(result if self.ndim else result.reshape(()), expected, [self])


@decomposition("aten.view.dtype", use_meta=False)
def view_as_dtype(self: Tensor, dtype: torch.dtype) -> Tensor:
    if self.dtype == dtype:
        return aten.alias(self)
    expected, _ = infer_outputs(aten.view.dtype, (self, dtype), {})
    if not may_copy_a_view():
        raise Declined("it would become a copy, and make_fx may write to it in place")
    return mark_as_view_copy(match_layout(copy_as_dtype(self, dtype), expected, []))


@decomposition("aten.as_strided_copy", use_meta=False, fixed={"view": aten.as_strided.default})
@decomposition("aten.detach_copy", use_meta=False, fixed={"view": aten.alias.default})
@decomposition("aten.narrow_copy", use_meta=False, fixed={"view": torch.narrow})
@decomposition("aten.permute_copy", use_meta=False, fixed={"view": aten.permute.default})
@decomposition("aten.select_copy.int", use_meta=False, fixed={"view": aten.select.int})
@decomposition("aten.slice_copy.Tensor", use_meta=False, fixed={"view": aten.slice.Tensor})
@decomposition("aten.split_copy.Tensor", use_meta=False, fixed={"view": aten.split.Tensor})
@decomposition("aten.unbind_copy.int", use_meta=False, fixed={"view": aten.unbind.int})
@decomposition(
    "aten.view_as_complex_copy", use_meta=False, fixed={"view": aten.view_as_complex.default}
)
@decomposition("aten.view_as_real_copy", use_meta=False, fixed={"view": aten.view_as_real.default})
@decomposition("aten.view_copy.default", use_meta=False, fixed={"view": torch.reshape})
@decomposition("aten._reshape_copy", use_meta=False, fixed={"view": torch.reshape})
def copy_of(*args: Any, view: Callable[..., Any], **kwargs: Any) -> Any:
    """The view, copied into contiguous memory."""
    dense = functools.partial(torch.clone, memory_format=torch.contiguous_format)
    return tree_map_only(Tensor, dense, view(*args, **kwargs))


@decomposition("aten.as_strided_scatter", use_meta=False)
def as_strided_scatter(
    self: Tensor,
    src: Tensor,
    size: Sequence[Size],
    stride: Sequence[Size],
    storage_offset: Size | None = None,
) -> Tensor:
    """Write `src` into a copy of the whole storage, at the places that the strides name."""
    if any(isinstance(step, int) and step == 0 for step in self.stride()):
        raise Declined("the kernel gives up the strides of a tensor that overlaps itself")
    require(len(size) == len(stride), "size and stride must have the same length")
    checks.shape("src", src, size)
    require_own_storage(self)
    start: Any = self.storage_offset() if storage_offset is None else storage_offset
    length: Size = self.untyped_storage().nbytes()
    if isinstance(length, int):
        length //= self.element_size()
    else:  # a graph cannot ask for the size of a storage, so take what `self` reaches
        length = self.storage_offset() + storage_extent(self.shape, self.stride())
    storage = self.as_strided([length], [1], 0)
    written = storage.index_put(
        (strided_indices(start, size, stride, self).flatten(),), src.flatten().to(self.dtype)
    )
    return written.as_strided(self.shape, self.stride(), self.storage_offset())
