"""Products with `out_dtype`, and the older fused dropout."""

from types import SimpleNamespace as Call

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from decomps.verify.cuda import stands_in, wide


@stands_in("mm.dtype", "bmm.dtype", "addmm.dtype", "baddbmm.dtype")
def product(call: Call) -> Tensor:
    tensors = [value for value in vars(call).values() if isinstance(value, Tensor)]
    dtype, tensors = tensors[-1].dtype, [t if t.is_complex() else wide(t) for t in tensors]
    if call.out_dtype not in (dtype, tensors[-1].dtype):
        raise RuntimeError(f"out_dtype cannot be {call.out_dtype} for {dtype}")
    factors = {name: getattr(call, name) for name in ("beta", "alpha") if hasattr(call, name)}
    return getattr(torch, call.name)(*tensors, **factors).to(call.out_dtype)


def _scaled(result: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    return result.copy_(wide(values) * mask * scale)


@stands_in("_fused_dropout")
def fused_dropout(call: Call) -> tuple[Tensor, Tensor]:
    mask = torch.empty_like(call.self, dtype=torch.uint8).bernoulli_(
        call.p, generator=call.generator
    )
    return _scaled(torch.empty_like(call.self), call.self, mask, 1 / call.p), mask


@stands_in("_masked_scale")
def masked_scale(call: Call) -> Tensor:
    result = torch.empty_like(call.self, memory_format=suggest_memory_format(call.self))
    return _scaled(result, call.self, call.mask, call.scale)
