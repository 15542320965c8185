"""The ops that only forward-mode autograd calls."""

import math
from types import SimpleNamespace as Call

import torch
from torch import Tensor

from metas import checks
from metas.checks import require
from metas.outputs import on_cpu
from metas.registry import meta, validates


@meta("aten._new_zeros_with_same_feature_meta", replaces="cannot take symbolic sizes")
def tangent_like(self: Tensor, other: Tensor, *, self_num_batch_dims: int = 0) -> Tensor:
    """Zeros with the strides and storage offset of `other`, repeated over the batch dimensions."""
    batch = self.shape[:self_num_batch_dims]
    last = sum((size - 1) * step for size, step in zip(other.shape, other.stride(), strict=True))
    extent = 0 if checks.guard_or_false(other.numel() == 0) else other.storage_offset() + last + 1
    strides = [extent * math.prod(batch[dim + 1 :]) for dim in range(len(batch))]
    memory = torch.full((extent * math.prod(batch),), 0, dtype=other.dtype, device=other.device)
    sizes, strides = (*batch, *other.shape), [*strides, *other.stride()]
    return memory.as_strided(sizes, strides, other.storage_offset())


@meta("aten.glu_jvp")
def glu_jvp(glu: Tensor, x: Tensor, dx: Tensor, dim: int) -> Tensor:
    checks.kernel_dtype("x", x, checks.FULL_FLOATS if on_cpu(x) else checks.FLOATS)
    return torch.empty_like(glu)


@validates("aten.glu_jvp", fixed={"halves": ("glu",), "wholes": ("dx",)})
@validates(
    "aten.glu_backward_jvp", fixed={"halves": ("grad_glu", "dgrad_glu"), "wholes": ("grad_x", "dx")}
)
def check_glu_jvp(call: Call, halves: tuple[str, ...], wholes: tuple[str, ...]) -> None:
    sizes, dim = list(call.x.shape), checks.dimension("dim", call.dim, call.x.ndim)
    require(call.x.ndim > 0 and sizes[dim] % 2 == 0, "x must have an even size along dim")
    checks.kernel_dtype("x", call.x)
    checks.same_dtype(**{name: getattr(call, name) for name in ("x", *halves, *wholes)})
    for name in wholes:
        checks.shape(name, getattr(call, name), sizes)
    sizes[dim] //= 2
    for name in halves:
        checks.shape(name, getattr(call, name), sizes)
