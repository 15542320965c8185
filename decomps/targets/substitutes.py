"""Ways round the ops of the minimal set, for a target that has them only in part."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from decomps.blocks.extremes import never_empty
from decomps.core.entry import stays
from metas.aten.reduction import reduced_dims, reduced_shape
from metas.checks import INTEGERS

aten = torch.ops.aten


def _sum(self: Tensor, dim: Sequence[int] | None, keepdim: bool = False, **_options: Any) -> Any:
    """The last of the running sums. Some kernels add integers up as floats."""
    if self.dtype != torch.int64 or not stays(aten.cumsum.default, self, 0):
        return NotImplemented
    dims = reduced_dims(self, dim)
    rows = self.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims))
    total = never_empty(rows, -1, 0).cumsum(-1).select(-1, -1)
    return total.reshape(reduced_shape(self, dims, keepdim))


def _fmod(self: Tensor, other: Tensor) -> Any:
    """a - b trunc(a / b), which is exact for integers."""
    if self.dtype not in INTEGERS or not stays(
        aten.div.Tensor_mode, self, other, rounding_mode="trunc"
    ):
        return NotImplemented
    return self - other * torch.div(self, other, rounding_mode="trunc")


SUBSTITUTES: dict[OpOverload, Callable[..., Any]] = {
    aten.sum.dim_IntList: _sum,
    aten.fmod.Tensor: _fmod,
}
