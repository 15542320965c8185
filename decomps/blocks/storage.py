"""Reading a tensor's storage through strides, without `as_strided`."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import is_contiguous_or_false

from decomps.blocks.indexing import arange, scalar
from decomps.core import context
from decomps.core.diagnostics import Declined
from metas.checks import Size, guard_or_false, require
from metas.compat import tracing
from metas.outputs import memory_order, strides_in_order

_view_copies = weakref.WeakSet[Any]()


def may_copy_a_view() -> bool:
    """False under a bare `make_fx`, which keeps in-place ops: a write to the copy would be lost."""
    return not tracing.is_tracing() or tracing.is_functional() or context.current().reads_bases_only


def mark_as_view_copy(copy: Tensor) -> Tensor:
    """Mark a copy where eager has a view. A later `as_strided` would misread its storage."""
    _view_copies.add(copy.untyped_storage())
    return copy


def is_view_copy(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.untyped_storage() in _view_copies


def require_own_storage(self: Tensor) -> None:
    text = "self is a view that was lowered to a copy; use its base, or decomps.lower"
    is_lost = is_view_copy(self) and not context.current().reads_bases_only
    require(not is_lost, text, error=NotImplementedError)


def strided_indices(
    start: Size, size: Sequence[Size], stride: Sequence[Size], like: Tensor
) -> Tensor:
    """start + sum of index times stride, for every index."""
    found = scalar(start, like, torch.int64)
    for extent, step in zip(size, stride, strict=True):
        found = found[..., None] + arange(extent, like) * step
    return found


def storage_extent(size: Sequence[Size], stride: Sequence[Size]) -> Size:
    """How many elements of a storage lie from the first to the last of a view."""
    return sum((n - 1) * step for n, step in zip(size, stride, strict=True)) + 1


def strided_copy(self: Tensor, size: Sequence[Size], stride: Sequence[Size], offset: Any) -> Tensor:
    """The values of `self.as_strided(...)`: as a view where slice and permute can give them."""
    require_own_storage(self)
    offset = self.storage_offset() if offset is None else offset
    if any(guard_or_false(n == 0) for n in size):
        return self.new_zeros(size)
    dense, start = self.permute(memory_order(self)), offset - self.storage_offset()
    is_within = guard_or_false(start >= 0) and guard_or_false(
        start + storage_extent(size, stride) <= self.numel()
    )
    if not (is_within and is_contiguous_or_false(dense)):
        needed = (offset + storage_extent(size, stride)) * self.element_size()
        is_beyond = guard_or_false(needed > self.untyped_storage().nbytes())
        require(not is_beyond, "size and stride reach beyond the storage")
        raise Declined("it reads parts of the storage that self may not hold")
    flat = dense.view(-1)
    if all(isinstance(step, int) for step in stride):
        order = sorted(range(len(size)), key=lambda dim: -stride[dim])
        pairs = zip(size, stride, strides_in_order(size, order), strict=True)
        if all(guard_or_false(n == 1) or guard_or_false(a == b) for n, a, b in pairs):
            block = flat.narrow(0, start, storage_extent(size, stride)).view(
                [size[dim] for dim in order]
            )
            return block.permute([order.index(dim) for dim in range(len(size))])
    if not may_copy_a_view():
        raise Declined("it would become a copy, and make_fx may write to it in place")
    copy = flat.index_select(0, strided_indices(start, size, stride, self).flatten())
    return mark_as_view_copy(copy.view(size))
