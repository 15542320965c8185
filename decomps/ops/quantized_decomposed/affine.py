"""Quantising and dequantising: q = clip(round(x / scale) + zero_point), x = (q - zero_point) scale.

The kernels multiply by the reciprocal of the scale. Those per tensor and per channel add the zero
point after rounding; those per token and per group add it before, so ties round differently.
"""

from typing import Any

import torch
from torch import Tensor

from decomps.blocks.data_dependent import raise_if_any
from decomps.blocks.indexing import along
from decomps.blocks.precision import as_float, upcast
from decomps.core.registry import decomposition
from metas.ops.quantized_decomposed.affine import LIMITS, in_groups


def _number(value: Any, dtype: torch.dtype) -> Any:
    """A tensor of one element counts as the number that it holds."""
    return value.reshape(()).to(dtype) if isinstance(value, Tensor) else value


@decomposition("quantized_decomposed.quantize_per_tensor")
def quantize_per_tensor(
    input: Tensor, scale: Any, zero_point: Any, quant_min: Any, quant_max: Any, dtype: torch.dtype
) -> Tensor:
    """Depending on the overload, the scale, the zero point and the limits may be tensors."""
    if isinstance(quant_min, Tensor):
        lowest, highest = LIMITS[dtype]
        is_beyond = (quant_min.long() < lowest) | (quant_max.long() > highest)
        raise_if_any(is_beyond, f"quant_min and quant_max must be in [{lowest}, {highest}]")
    if isinstance(scale, Tensor):
        raise_if_any(scale == 0, "scale must not be 0")
    inverse = as_float(scale).reciprocal() if isinstance(scale, Tensor) else 1 / scale
    inverse, zero_point, quant_min, quant_max = (
        _number(each, input.dtype) for each in (inverse, zero_point, quant_min, quant_max)
    )
    return ((input * inverse).round() + zero_point).clamp(quant_min, quant_max)


@decomposition("quantized_decomposed.dequantize_per_tensor")
def dequantize_per_tensor(
    input: Tensor, scale: Any, zero_point: Any, *_: Any, out_dtype: torch.dtype | None = None
) -> Tensor:
    dtype = out_dtype or torch.float32
    steps = upcast(input.to(dtype) - _number(zero_point, dtype))
    return steps * _number(scale, steps.dtype)


def _by_channel(vector: Tensor, axis: int, input: Tensor) -> Tensor:
    return along(vector.flatten(), axis, input.ndim)


@decomposition("quantized_decomposed.quantize_per_channel", upcast=False)
def quantize_per_channel(
    input: Tensor, scales: Tensor, zero_points: Tensor, axis: int, low: int, high: int, _dtype: Any
) -> Tensor:
    steps = upcast(input) * _by_channel(scales.reciprocal(), axis, input)
    return (steps.round() + _by_channel(zero_points, axis, input)).clamp(low, high)


@decomposition("quantized_decomposed.dequantize_per_channel", upcast=False)
def dequantize_per_channel(
    input: Tensor, scales: Tensor, zero_points: Tensor | None, axis: int, *_: Any, **_out_dtype: Any
) -> Tensor:
    steps = input if zero_points is None else input - _by_channel(zero_points, axis, input)
    return steps * _by_channel(scales, axis, input)


@decomposition("quantized_decomposed.fake_quant_per_channel")
def fake_quant_per_channel(
    input: Tensor, scales: Tensor, zero_points: Tensor, axis: int, quant_min: int, quant_max: int
) -> Tensor:
    options = (scales.float(), zero_points.int(), axis, quant_min, quant_max, None)
    return dequantize_per_channel(quantize_per_channel(input, *options), *options)


@decomposition("quantized_decomposed.quantize_per_token", upcast=False)
def quantize_per_token(
    input: Tensor, scales: Tensor, zero_points: Tensor, quant_min: int, quant_max: int, _dtype: Any
) -> Tensor:
    """As the kernel, this rounds every step to the dtype of its operands."""
    return (input * scales.reciprocal() + zero_points).round().clamp(quant_min, quant_max)


@decomposition("quantized_decomposed.dequantize_per_token", upcast=False)
def dequantize_per_token(input: Tensor, scales: Tensor, zero_points: Tensor, *_: Any) -> Tensor:
    return (input - zero_points) * scales


@decomposition("quantized_decomposed.quantize_per_channel_group", upcast=False)
def quantize_per_channel_group(
    input: Tensor, scales: Tensor, zero_points: Tensor, *options: Any
) -> Tensor:
    """Each group is quantised as a token."""
    *levels, group_size = options
    raise_if_any(input.isnan(), "input must not hold NaN")
    groups = in_groups(input, torch.atleast_1d(scales), group_size)
    scales, zero_points = (each.flatten()[:, None] for each in (scales, zero_points))
    return quantize_per_token(groups, scales, zero_points, *levels).reshape(input.shape)


@decomposition("quantized_decomposed.dequantize_per_channel_group", upcast=False)
def dequantize_per_channel_group(
    input: Tensor, scales: Tensor, zero_points: Tensor | None, *options: Any
) -> Tensor:
    *_, group_size, _output_dtype = options
    groups = in_groups(input, torch.atleast_1d(scales), group_size)
    return dequantize_per_channel(groups, scales, zero_points, 0).reshape(input.shape)


@decomposition("quantized_decomposed.convert_element_type.no_fuse", upcast=False)
def convert_element_type(input: Tensor, dtype: torch.dtype) -> Tensor:
    return input.to(dtype)
