"""Products with a wider result: of 16-bit matrices, and of groups of float8 ones."""

from typing import Any

import torch
from torch import Tensor

from decomps.core.diagnostics import Declined
from decomps.core.registry import decomposition
from metas import checks, schemas
from metas.ops.aten.cuda.products import row_scales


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


@decomposition("aten._scaled_grouped_mm", "aten._scaled_grouped_mm_v2")
def scaled_grouped_mm(*args: Any, **kwargs: Any) -> Tensor:
    """`_grouped_mm` in float32, with a scale for each row of self and each column of mat2."""
    named = schemas.bind(checks.current_op(), args, kwargs)
    if (scales := row_scales(named)) is None:
        raise Declined("scales for blocks are stored in the order of the kernel's tiles")
    left, right, (by_row, by_column) = named["self"].float(), named["mat2"].float(), scales
    if left.ndim == right.ndim == 2:  # each group has scales of its own
        sums = torch.ops.aten._grouped_mm(left, right, named["offs"])
        groups, rows, columns = sums.shape
        return sums * by_row.reshape(groups, rows, 1) * by_column.reshape(groups, 1, columns)
    left, right = left * by_row[..., None], right * by_column[..., None, :]
    return torch.ops.aten._grouped_mm(left, right, named["offs"])
