"""Repairs for the kernels that IREE generates."""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from decomps.runtimes import repairs
from decomps.runtimes.long_sums import long_sums
from decomps.runtimes.repairs import for_ops

# Parts of 2 pi, of 8 bits each but for the last, so their products with a count of turns are exact.
_TURN = (201 / 32, 253 / 2**17, 170 / 2**25, math.tau - 201 / 32 - 253 / 2**17 - 170 / 2**25)


def _keep_nan(op: OpOverload, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    operands = [each for each in (x, *args, *kwargs.values()) if isinstance(each, Tensor)]
    has_nan = functools.reduce(torch.logical_or, (each.isnan() for each in operands))
    return torch.where(has_nan, torch.nan, op(x, *args, **kwargs))


def _topk(op: OpOverload, x: Tensor, k: int, dim: int = -1, *args: Any) -> Any:
    """In torch, NaN is larger than infinity. And a result of dynamic size must be used."""
    keys, is_static = x, all(isinstance(size, int) for size in x.shape)
    if x.is_floating_point():
        largest = torch.finfo(x.dtype).max
        keys = torch.where(x.isnan(), math.inf, x.clamp(-largest, largest))
    elif is_static:
        return NotImplemented
    values, indices = op(keys, k, dim, *args)
    if not is_static:  # adds 0: an unused result would go on the stack, and find no room
        indices = indices + (values < keys.gather(dim, indices))
    return x.gather(dim, indices), indices


def _periodic(op: OpOverload, x: Tensor) -> Any:
    """The kernels are right only within a few turns of 0, and the sine not very near to 0."""
    if not x.is_floating_point():
        return NotImplemented
    angle = x.float()
    for _ in range(2):
        turns = (angle / math.tau).round()
        for part in _TURN:
            angle = angle - turns * part
    result = op(angle.clamp(-4.0, 4.0))
    if op is torch.ops.aten.sin.default:
        square = angle * angle
        series = angle * (1 + square * (-1 / 6 + square * (1 / 120 - square / 5040)))
        result = torch.where(x == 0, x, torch.where(square < 0.1, series, result))
    return result.to(x.dtype)


def _remainder(op: OpOverload, x: Tensor, other: Tensor) -> Any:
    """An integer division by zero ends the process, even in a vector's unused lanes."""
    return NotImplemented if x.is_floating_point() else op(x, other.masked_fill(other == 0, 1))


def _fmod(op: OpOverload, x: Tensor, other: Tensor) -> Any:
    """The kernel multiplies a rounded quotient back, while `remainder` is exact."""
    if not x.is_floating_point():
        return _remainder(op, x, other)
    rest = x.abs().remainder(other.abs())
    return torch.where((x < 0) | (x.reciprocal() < 0), -rest, rest)


def _power(op: OpOverload, x: Tensor, exponent: Any) -> Any:
    """Minus infinity has powers that are not whole, though no other negative number does."""
    if (root := repairs.root(op, x, exponent)) is not NotImplemented:
        return root
    if isinstance(exponent, float) and exponent % 1:
        return op(torch.where(x == -math.inf, math.inf, x), exponent)
    return NotImplemented


def _where(op: OpOverload, mask: Tensor, x: Tensor, other: Tensor) -> Any:
    """The compiler replaces the call by a branch if both are equal, whatever its shape."""
    if max(x.ndim, other.ndim) or not mask.ndim:
        return NotImplemented
    return op(mask, x.expand(mask.shape), other)


def _elu(_op: OpOverload, x: Tensor, alpha: float = 1, scale: float = 1, rate: float = 1) -> Tensor:
    """The kernel's exp(x) - 1 has no digits left near 0."""
    return torch.where(x > 0, x * scale, (x * rate).expm1() * (alpha * scale))


def _pad(op: OpOverload, x: Tensor, padding: Any, value: Any = 0) -> Any:
    """The compiler fails on a value that it has to round to 16 bits."""
    if x.dtype not in (torch.float16, torch.bfloat16) or not isinstance(value, float):
        return NotImplemented
    return op(x.float(), padding, value).to(x.dtype)


def _product(op: OpOverload, x: Tensor, other: Tensor) -> Any:
    """The compiler can fail on a product over one element, or with a vector."""
    if min(x.ndim, other.ndim) > 1 and isinstance(x.shape[-1], int) and x.shape[-1] == 1:
        return x * other
    return repairs.vectors_as_matrices(op, x, other)


_LIMITS = "maximum.default minimum.default clamp.default clamp.Tensor hardtanh.default"
_INDEXING = """gather.default index_select.default embedding.default index.Tensor scatter.src
    scatter.value scatter_add.default scatter_reduce.two"""
REPAIRS = {
    **long_sums(2048),
    **for_ops("pow.Tensor_Scalar", _power),
    **for_ops("where.self", _where),
    **for_ops(_LIMITS, _keep_nan),
    **for_ops("mm.default bmm.default matmul.default", _product),
    **for_ops("elu.default", _elu),
    **for_ops(repairs.NORMS, repairs.centred_norm),
    **for_ops("constant_pad_nd.default", _pad),
    **for_ops("topk.default", _topk),
    **for_ops("sin.default cos.default", _periodic),
    **for_ops("remainder.Tensor", _remainder),
    **for_ops("fmod.Tensor", _fmod),
    **for_ops(_INDEXING, repairs.clamped_indices),
    **for_ops(
        "max_pool2d_with_indices.default max_pool3d_with_indices.default",
        repairs.max_pool_with_indices,
    ),
}
