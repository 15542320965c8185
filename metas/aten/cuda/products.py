"""Products of 16-bit matrices with a result in float32."""

from typing import Any

import torch
from torch import Tensor

from metas import checks
from metas.registry import meta

_LOOSE = "accepts matrices of two dtypes"


def _product(left: Tensor, right: Tensor, out_dtype: torch.dtype, rank: int) -> Tensor:
    checks.rank("the first matrix", left, rank)
    checks.rank("the second matrix", right, rank)
    checks.shape("the second matrix", right, (*left.shape[:-2], left.shape[-1], right.shape[-1]))
    checks.same_dtype(**{"the first matrix": left, "the second matrix": right})
    checks.kernel_dtype("the matrices", left, checks.INEXACT)
    wider = (torch.float32,) if left.dtype in checks.HALVES else ()
    checks.one_of("out_dtype", out_dtype, (left.dtype, *wider))
    return left.new_empty((*left.shape[:-1], right.shape[-1]), dtype=out_dtype)


@meta("aten.mm.dtype", fixed={"rank": 2}, replaces=_LOOSE)
@meta("aten.bmm.dtype", fixed={"rank": 3}, replaces=_LOOSE)
def product(self: Tensor, mat2: Tensor, out_dtype: torch.dtype, *, rank: int) -> Tensor:
    return _product(self, mat2, out_dtype, rank)


@meta("aten.addmm.dtype", fixed={"rank": 2}, replaces=_LOOSE)
@meta("aten.baddbmm.dtype", fixed={"rank": 3}, replaces="takes out_dtype for beta")
def added_product(
    self: Tensor, left: Tensor, right: Tensor, out_dtype: torch.dtype, *, rank: int, **_: Any
) -> Tensor:
    result = _product(left, right, out_dtype, rank)
    checks.dtype("self", self, {left.dtype, out_dtype})
    checks.expands_to("self", self, result.shape)
    return result
