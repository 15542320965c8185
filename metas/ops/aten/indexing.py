"""Reading and writing by index and by mask."""

import math
from collections.abc import Sequence
from types import SimpleNamespace as Call

import torch
from torch import Tensor

from metas import checks
from metas.checks import Size, guard_or_false, require
from metas.outputs import opt_in_unbacked_size
from metas.registry import meta, validates


@meta("aten.masked_select", replaces="bounds the size by that of self, though the mask broadcasts")
def masked_select(self: Tensor, mask: Tensor) -> Tensor:
    checks.dtype("mask", mask, (torch.bool,))
    most = math.prod(checks.broadcast(self=self.shape, mask=mask.shape))
    if guard_or_false(most == 0):
        return self.new_empty(0)
    size = opt_in_unbacked_size()
    require(isinstance(size, int) or size <= most, "a mask selects no more than it covers")
    return self.new_empty(size)


@validates("aten.index_put.default", "aten.index_put_.default")
def check_index_put(call: Call) -> None:
    self, indices, values = call.self, call.indices, call.values
    for index in (each for each in indices if each is not None):
        checks.dtype("indices", index, (*checks.INDICES, torch.bool, torch.uint8), IndexError)
    # What a mask selects depends on data, and a single value for a mask may have any dtype.
    if all(index is None or index.dtype in checks.INDICES for index in indices):
        checks.same_dtype(self=self, values=values)
        indexed_shape: Sequence[Size] = torch.ops.aten.index(self, indices).shape
        require(
            values.ndim <= len(indexed_shape),
            "values {} must broadcast to {}",
            values.shape,
            indexed_shape,
        )
        for size, wanted in zip(reversed(values.shape), reversed(indexed_shape), strict=False):
            is_mismatch = guard_or_false(size != wanted) and guard_or_false(size != 1)
            require(not is_mismatch, "values {} must broadcast to {}", values.shape, indexed_shape)


@meta("aten.index_add.default", replaces="turns booleans into integers, and accepts bad arguments")
def index_add(self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    return self.new_empty(self.shape)


@validates("aten.index_select.default")
def check_index_select(call: Call) -> None:
    checks.rank("index", call.index, 0, 1, error=IndexError)
    checks.dtype("index", call.index, checks.INDICES)


@validates("aten.masked_scatter_.default")
def check_masked_scatter(call: Call) -> None:
    checks.expands_to("mask", call.mask, call.self.shape)


@validates("aten.slice_scatter.default")
def check_slice_scatter(call: Call) -> None:
    dim = checks.dimension("dim", call.dim, call.self.ndim)
    checks.rank("src", call.src, call.self.ndim)
    ends = (call.start, call.end, call.step)
    # A comparison of symbols would put guards on them.
    if all(isinstance(n, int | None) for n in (*call.self.shape, *call.src.shape, *ends)):
        sizes = list(call.self.shape)
        sizes[dim] = len(range(sizes[dim])[slice(*ends)])
        checks.shape("src", call.src, sizes)


@validates("aten.sort.default")
def check_sort(call: Call) -> None:
    checks.dimension("dim", call.dim, call.self.ndim)


@meta("aten.index_fill.int_Tensor", replaces="refuses a value of another dtype")
@meta("aten.index_fill.int_Scalar", replaces="refuses a value of another dtype")
def index_fill(self: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    if isinstance(value, Tensor):
        checks.rank("value", value, 0)
    checks.rank("index", index, 0, 1)
    checks.dtype("index", index, (torch.int64,), error=IndexError)
    checks.dimension("dim", dim, self.ndim)
    return torch.empty_like(self)


@meta("aten.block_diag.default", replaces="promotes 0-D blocks as matrices")
def block_diag(tensors: Sequence[Tensor]) -> Tensor:
    if not tensors:
        return torch.empty(1, 0)
    for each in tensors:
        checks.rank("each of tensors", each, 0, 1, 2)
    rows, columns = zip(*((1, 1, *each.shape)[-2:] for each in tensors), strict=True)
    return tensors[0].new_empty((sum(rows), sum(columns)), dtype=checks.common_dtype(*tensors))
