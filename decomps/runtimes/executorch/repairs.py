"""Repairs for the kernels of ExecuTorch and of XNNPACK."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from decomps.runtimes import repairs
from decomps.runtimes.long_sums import long_sums
from decomps.runtimes.repairs import for_ops, is_repairing, nan_or_zero

aten = torch.ops.aten
_DELEGATED = (torch.float32, torch.float16)


def _keep_nan(op: OpOverload, x: Tensor, *others: Tensor) -> Any:
    """XNNPACK loses the NaN of one operand. Which one depends on how they are broadcast."""
    if x.dtype not in _DELEGATED:
        return NotImplemented
    if not others:
        return op(x) - nan_or_zero(x)
    marks = (nan_or_zero(each).abs() for each in (x, *others) if each.is_floating_point())
    return functools.reduce(torch.sub, marks, op(x, *others))  # without abs, -0 - -0 would be 0


def _sqrt(op: OpOverload, x: Tensor) -> Any:
    """XNNPACK gives NaN for infinity."""
    if x.dtype not in _DELEGATED:
        return NotImplemented
    finite = x.clamp(max=torch.finfo(x.dtype).max)
    return op(finite) - (finite - x)


def _sigmoid(op: OpOverload, x: Tensor) -> Any:
    """XNNPACK gives NaN for a huge number. At 200, the result has long been 0 or 1."""
    if x.dtype not in (torch.float32, torch.bfloat16):
        return NotImplemented
    if op is aten.silu.default:
        return x.float() * x.float().sigmoid()
    return op(x.clamp(-200.0, 200.0))


def _without_the_delegate(op: OpOverload, x: Tensor) -> Any:
    """XNNPACK has no float64. Its sine and cosine lose their digits for large angles."""
    return op(x.double()).to(x.dtype) if x.dtype in _DELEGATED else NotImplemented


def _softmax(op: OpOverload, x: Tensor, dim: int, *args: Any, **kwargs: Any) -> Any:
    """XNNPACK may hold an image with its channels last, and then takes those for the last axis."""
    if x.dtype not in _DELEGATED or (x.ndim, dim) != (4, 3):
        return NotImplemented
    return op(x.flatten(0, 1), 2, *args, **kwargs).unflatten(0, x.shape[:2])


def _avg_pool(op: OpOverload, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """XNNPACK takes the calls that count no padding, and gives an infinity for NaN."""
    named = repairs.bind(op, (x, *args), kwargs)
    is_refused = named["count_include_pad"] or named["ceil_mode"] or named["divisor_override"]
    if x.dtype not in _DELEGATED or is_refused or is_repairing(aten.max_pool2d.default):
        return NotImplemented
    window = [named[name] for name in ("kernel_size", "stride", "padding")]
    return op(x, *window) / op(x.new_ones(1, 1, *x.shape[-2:]), *window)


REPAIRS = {
    **long_sums(2048),
    **for_ops("pow.Tensor_Scalar", repairs.root),
    **for_ops("exp.default maximum.default minimum.default", _keep_nan),
    **for_ops("avg_pool2d.default", _avg_pool),
    **for_ops("sqrt.default", _sqrt),
    **for_ops("sin.default cos.default", _without_the_delegate),
    **for_ops("_softmax.default softmax.int", _softmax),
    **for_ops("sigmoid.default silu.default", _sigmoid),
    # The converter would make a sum of it, which the kernel takes in float32.
    **for_ops("matmul.default", repairs.vectors_as_matrices),
    **for_ops("sign.default", repairs.sign),
    **for_ops("max_pool2d.default", repairs.max_pool),
    **for_ops("max_pool2d_with_indices.default", repairs.max_pool_with_indices),
    **for_ops(repairs.NORMS, repairs.centred_norm),
}
