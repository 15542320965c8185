"""Products with a wider result: of 16-bit matrices, and of groups of float8 ones."""

from typing import Any

import torch
from torch import Tensor

from metas import checks, schemas
from metas.checks import require
from metas.ops.aten.grouped import grouped_mm
from metas.outputs import on_cpu
from metas.registry import meta

_BY_ROW = 1  # ScalingType.RowWise
_UNCHECKED = "accepts matrices of two dtypes"


def _product(left: Tensor, right: Tensor, out_dtype: torch.dtype, rank: int) -> Tensor:
    checks.rank("the first matrix", left, rank)
    checks.rank("the second matrix", right, rank)
    checks.shape("the second matrix", right, (*left.shape[:-2], left.shape[-1], right.shape[-1]))
    checks.same_dtype(**{"the first matrix": left, "the second matrix": right})
    checks.kernel_dtype("the matrices", left, checks.INEXACT)
    wider = (torch.float32,) if left.dtype in checks.HALVES else ()
    checks.one_of("out_dtype", out_dtype, (left.dtype, *wider))
    return left.new_empty((*left.shape[:-1], right.shape[-1]), dtype=out_dtype)


@meta("aten.mm.dtype", fixed={"rank": 2}, replaces=_UNCHECKED)
@meta("aten.bmm.dtype", fixed={"rank": 3}, replaces=_UNCHECKED)
def product(self: Tensor, mat2: Tensor, out_dtype: torch.dtype, *, rank: int) -> Tensor:
    return _product(self, mat2, out_dtype, rank)


@meta("aten.addmm.dtype", fixed={"rank": 2}, replaces=_UNCHECKED)
@meta("aten.baddbmm.dtype", fixed={"rank": 3}, replaces="takes out_dtype for beta")
def added_product(
    self: Tensor, left: Tensor, right: Tensor, out_dtype: torch.dtype, *, rank: int, **_: Any
) -> Tensor:
    result = _product(left, right, out_dtype, rank)
    checks.dtype("self", self, {left.dtype, out_dtype})
    checks.expands_to("self", self, result.shape)
    return result


def row_scales(named: dict[str, Any]) -> tuple[Tensor, Tensor] | None:
    """The scales of a grouped product, if there is one for each row and one for each column."""
    scales = named["scale_a"], named["scale_b"]
    if "recipe_a" in named:
        if [*named["recipe_a"], *named["recipe_b"]] != [_BY_ROW] * 2 or named["contraction_dim"]:
            return None
        require(len(scales[0]) == len(scales[1]) == 1, "each recipe takes one scale")
        scales = scales[0][0], scales[1][0]
        for scale in scales:
            checks.dtype("a scale for rows", scale, (torch.float32,))
    return scales if scales[0].dtype == scales[1].dtype == torch.float32 else None


@meta("aten._scaled_grouped_mm_v2")
def scaled_grouped_mm(*args: Any, **kwargs: Any) -> Tensor:
    named = schemas.bind(checks.current_op(), args, kwargs)
    left, right, offs = named["self"], named["mat2"], named["offs"]
    checks.one_of("out_dtype", named["out_dtype"], (None, torch.bfloat16))
    require(named.get("scale_result") is None, "scale_result is not supported")
    wide = [t.new_empty(t.shape, dtype=torch.bfloat16) for t in (left, right)]
    result = grouped_mm(wide[0], wide[1], offs, named["bias"])
    if scales := row_scales(named):
        checks.dtype("self", left, checks.FLOAT8S)
        checks.dtype("mat2", right, checks.FLOAT8S)
        repeats = offs.shape[0] if left.ndim == right.ndim == 2 else 1
        checks.shape("scale_a", scales[0], (*left.shape[:-2], repeats * left.shape[-2]))
        checks.shape("scale_b", scales[1], (*right.shape[:-2], repeats * right.shape[-1]))
    return result


@meta("aten._scaled_grouped_mm", wraps=True, replaces="wants the layouts of CUDA on any device")
def scaled_grouped_mm_on_any_device(torch_meta: Any, *args: Any, **kwargs: Any) -> Tensor:
    named = schemas.bind(checks.current_op(), args, kwargs)
    is_overridden = on_cpu(named["self"]) and row_scales(named)
    return (scaled_grouped_mm if is_overridden else torch_meta)(*args, **kwargs)
