"""Grouped matrix products, as in a mixture of experts."""

import torch
from torch import Tensor

from decomps.blocks.groups import grouped_matmul, grouped_outer_products
from decomps.core.registry import decomposition


@decomposition("aten._grouped_mm", upcast=False)
def grouped_mm(
    self: Tensor,
    mat2: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """`offs` ends each group in a 2-D operand; if both are, in the dimension that is summed over.

    What lies after the last group is 0, where the kernel leaves it uninitialised.
    """
    if offs is None:
        return torch.bmm(self, mat2)
    if mat2.ndim == 3:
        return grouped_matmul(self, mat2, offs)
    if self.ndim == 3:
        return grouped_matmul(mat2.t(), self.transpose(1, 2), offs).t()
    return grouped_outer_products(self.t(), mat2, offs)
