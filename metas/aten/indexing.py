"""Reading and writing by index and by mask."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from metas import checks
from metas.checks import Size, guard_or_false, require
from metas.outputs import Meta, opt_in_unbacked_size
from metas.registry import meta


@meta("aten.masked_select", replaces="bounds the size by that of self, though the mask broadcasts")
def masked_select(self: Tensor, mask: Tensor) -> Tensor:
    checks.dtype("mask", mask, (torch.bool,))
    most = math.prod(checks.broadcast(self=self.shape, mask=mask.shape))
    if guard_or_false(most == 0):
        return self.new_empty(0)
    size = opt_in_unbacked_size()
    require(isinstance(size, int) or size <= most, "a mask selects no more than it covers")
    return self.new_empty(size)


@meta("aten.index_put", wraps=True, replaces="accepts values that do not broadcast")
def index_put(
    torchs: Meta,
    self: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
) -> Tensor:
    # What a mask selects depends on data.
    if all(index is None or index.dtype in checks.INDICES for index in indices):
        places: Sequence[Size] = torch.ops.aten.index(self, indices).shape
        require(values.ndim <= len(places), "values {} must broadcast to {}", values.shape, places)
        for size, wanted in zip(reversed(values.shape), reversed(places), strict=False):
            is_misfit = guard_or_false(size != wanted) and guard_or_false(size != 1)
            require(not is_misfit, "values {} must broadcast to {}", values.shape, places)
    return torchs(self, indices, values, accumulate)


@meta("aten.index_fill.int_Tensor", replaces="refuses a value of another dtype")
@meta("aten.index_fill.int_Scalar", replaces="refuses a value of another dtype")
def index_fill(self: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    if isinstance(value, Tensor):
        checks.rank("value", value, 0)
    checks.rank("index", index, 0, 1)
    checks.dtype("index", index, (torch.int64,), error=IndexError)
    checks.dimension("dim", dim, self.ndim)
    return torch.empty_like(self)
