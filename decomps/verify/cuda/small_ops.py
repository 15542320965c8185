"""Products with a wider result, and the older fused dropout."""

import math
from types import SimpleNamespace as Call

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from decomps.verify.cuda import cpu_kernel, to_opmath


@cpu_kernel("mm.dtype", "bmm.dtype", "addmm.dtype", "baddbmm.dtype")
def product(call: Call) -> Tensor:
    tensors = [value for value in vars(call).values() if isinstance(value, Tensor)]
    dtype, tensors = tensors[-1].dtype, [t if t.is_complex() else to_opmath(t) for t in tensors]
    if call.out_dtype not in (dtype, tensors[-1].dtype):
        raise RuntimeError(f"out_dtype cannot be {call.out_dtype} for {dtype}")
    factors = {name: getattr(call, name) for name in ("beta", "alpha") if hasattr(call, name)}
    return getattr(torch, call.name)(*tensors, **factors).to(call.out_dtype)


@cpu_kernel("_scaled_grouped_mm", "_scaled_grouped_mm_v2")
def scaled_grouped_mm(call: Call) -> Tensor:
    """With scales for rows and columns."""
    if call.name.endswith("v2"):
        call.scale_a, call.scale_b = call.scale_a[0], call.scale_b[0]
    if {call.scale_a.dtype, call.scale_b.dtype} != {torch.float32} or call.self.itemsize != 1:
        raise RuntimeError("the stand-in takes float8 matrices, with scales in float32")
    a, b, ends = call.self.float(), call.mat2.float(), call.offs
    count, rows, columns = len(a if ends is None else ends), a.shape[-2], b.shape[-1]
    room = (*[count] * (a.ndim == b.ndim), rows, math.ceil(columns / 8) * 8)
    result = torch.zeros(room, dtype=torch.bfloat16)[..., :columns]
    for i in range(count):
        part = slice(None) if ends is None else slice(ends[i - 1] if i else 0, ends[i])
        if a.ndim == b.ndim == 2:
            by_row, by_column = (
                call.scale_a.view(count, rows)[i],
                call.scale_b.view(count, columns)[i],
            )
            result[i] = a[:, part] @ b[part] * by_row[:, None] * by_column
        elif a.ndim == 2:
            result[part] = a[part] @ b[i] * call.scale_a[part, None] * call.scale_b[i]
        else:
            own, by_column = (
                (b[i], call.scale_b[i]) if b.ndim == 3 else (b[:, part], call.scale_b[part])
            )
            (result[i] if b.ndim == 3 else result[:, part]).copy_(
                a[i] @ own * call.scale_a[i, :, None] * by_column
            )
    return result


def _scaled(result: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    return result.copy_(to_opmath(values) * mask * scale)


@cpu_kernel("_fused_dropout")
def fused_dropout(call: Call) -> tuple[Tensor, Tensor]:
    mask = torch.empty_like(call.self, dtype=torch.uint8).bernoulli_(
        call.p, generator=call.generator
    )
    return _scaled(torch.empty_like(call.self), call.self, mask, 1 / call.p), mask


@cpu_kernel("_masked_scale")
def masked_scale(call: Call) -> Tensor:
    result = torch.empty_like(call.self, memory_format=suggest_memory_format(call.self))
    return _scaled(result, call.self, call.mask, call.scale)
