"""Products of 16-bit matrices with a result in float32, which is never rounded to 16 bits."""

from typing import Any

import torch
from torch import Tensor

from decomps.core.registry import decomposition


@decomposition("aten.mm.dtype", "aten.bmm.dtype")
def product(self: Tensor, mat2: Tensor, out_dtype: torch.dtype) -> Tensor:
    """The product of the widened matrices."""
    return torch.mm(self, mat2) if self.ndim == 2 else torch.bmm(self, mat2)


@decomposition("aten.addmm.dtype")
@decomposition("aten.baddbmm.dtype", replaces="takes out_dtype for beta")
def added_product(
    self: Tensor, left: Tensor, right: Tensor, out_dtype: torch.dtype, **factors: Any
) -> Tensor:
    """beta self + alpha (left @ right), all widened."""
    return (torch.addmm if left.ndim == 2 else torch.baddbmm)(self, left, right, **factors)
