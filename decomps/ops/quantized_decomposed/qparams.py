"""Choosing a scale and a zero point for a tensor. 16-bit ranges are divided in 16 bits."""

import torch
from torch import Tensor

from decomps.core.registry import decomposition

Pair = tuple[Tensor, Tensor]


def _range_with_zero(rows: Tensor) -> Pair:
    return rows.amin(-1, keepdim=True).clamp(max=0), rows.amax(-1, keepdim=True).clamp(min=0)


@decomposition("quantized_decomposed.choose_qparams.tensor", upcast=False)
def affine(input: Tensor, quant_min: int, quant_max: int, eps: float, _dtype: torch.dtype) -> Pair:
    """The levels span the values and 0."""
    low, high = _range_with_zero(input.flatten())
    scale = ((high - low) / float(quant_max - quant_min)).float().clamp(min=eps)
    return scale, (quant_min - (low / scale).round().int()).clamp(quant_min, quant_max)


@decomposition("quantized_decomposed.choose_qparams_symmetric.tensor", upcast=False)
def symmetric(
    input: Tensor, quant_min: int, quant_max: int, eps: float, dtype: torch.dtype
) -> Pair:
    """The zero point is 128 for uint8, whatever the levels, and 0 otherwise."""
    largest = input.flatten().abs().amax(0, keepdim=True)
    scale = (largest / ((quant_max - quant_min) / 2)).float().clamp(min=eps)
    return scale, input.new_full([1], 128 if dtype == torch.uint8 else 0, dtype=torch.int64)


@decomposition("quantized_decomposed.choose_qparams_per_token", upcast=False)
def per_token(input: Tensor, _dtype: torch.dtype) -> Pair:
    largest = input.abs().amax(-1, keepdim=True)
    scales = (largest.float() if largest.dtype == torch.float16 else largest).clamp(min=1e-5) / 127
    return scales, torch.zeros_like(scales)


@decomposition("quantized_decomposed.choose_qparams_per_token_asymmetric", upcast=False)
def per_token_asymmetric(input: Tensor, _dtype: torch.dtype) -> Pair:
    """Always for int8. The zero point is measured from the end of the range that is nearer to 0."""
    low, high = _range_with_zero(input)
    scale = ((high - low) / 255.0).clamp(min=torch.finfo(torch.float32).eps)
    first, last = low / scale, high / scale
    zero_point = torch.where((first - 128) + (last + 127) > 0, -128 - first, 127 - last)
    return scale, zero_point.clamp(-128, 127).round()
