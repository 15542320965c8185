"""The hash of a tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from metas import checks
from metas.checks import require
from metas.ops.aten.reduction import reduced_dims, reduced_shape
from metas.registry import meta


@meta("aten.hash_tensor", replaces="cannot take a symbolic size, and accepts any mode and dtype")
def hash_tensor(
    self: Tensor, dim: Sequence[int] = (), *, keepdim: bool = False, mode: int = 0
) -> Tensor:
    dims = reduced_dims(self, dim)
    for each in dims:
        error = IndexError if dim else RuntimeError
        require(self.shape[each] != 0, "dimension {} must not be empty", each, error=error)
    checks.one_of("mode", mode, [0])
    checks.kernel_dtype("self", self, checks.NON_COMPLEX)
    return self.new_empty(reduced_shape(self, dims, keepdim), dtype=torch.uint64)
