"""Quantising and dequantising. The kernels are in Python, and most raise AssertionError."""

import math
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from metas import checks
from metas.checks import HALVES, Size, guard_or_false, require
from metas.registry import meta, validates

_SOURCES = (torch.float32, *HALVES)
_INTEGERS = (torch.uint8, torch.int8, torch.uint16, torch.int16, torch.int32)
LIMITS = {dtype: (torch.iinfo(dtype).min, torch.iinfo(dtype).max) for dtype in _INTEGERS}
LIMITS |= {torch.float8_e4m3fn: (-448, 448), torch.float8_e5m2: (-57344, 57344)}
"""The lowest and the highest level of each dtype that the ops quantise to."""


def _assert(holds: Any, text: str, *values: Any) -> None:
    require(holds, text, *values, error=AssertionError)


def _check_dtype(dtype: torch.dtype, error: type[Exception] = ValueError) -> None:
    require(dtype in LIMITS, "dtype must be one of {}, got {}", tuple(LIMITS), dtype, error=error)


def _check_range(call: SimpleNamespace) -> None:
    _check_dtype(call.dtype)
    if not isinstance(call.quant_min, Tensor):
        lowest, highest = LIMITS[call.dtype]
        _assert(call.quant_min >= lowest, "quant_min must be at least {}", lowest)
        _assert(call.quant_max <= highest, "quant_max must be at most {}", highest)


def _check_scalars(call: SimpleNamespace) -> None:
    for name in ("scale", "zero_point", "quant_min", "quant_max"):
        if isinstance(value := getattr(call, name), Tensor):
            _assert(value.numel() == 1, "{} must have one element, got {}", name, value.numel())


@validates("quantized_decomposed.quantize_per_tensor")
def _quantize_per_tensor(call: SimpleNamespace) -> None:
    _check_scalars(call)
    checks.dtype("input", call.input, _SOURCES, AssertionError)
    _check_range(call)
    if not isinstance(call.scale, Tensor):
        require(call.scale != 0, "scale must not be 0", error=ZeroDivisionError)


@validates("quantized_decomposed.dequantize_per_tensor")
def _dequantize_per_tensor(call: SimpleNamespace) -> None:
    _check_scalars(call)
    checks.dtype("input", call.input, [call.dtype], AssertionError)
    _check_dtype(call.dtype)
    checks.one_of("out_dtype", call.out_dtype, (None, *checks.FLOATS))


def _check_channels(call: SimpleNamespace) -> None:
    _assert(call.axis < call.input.ndim, "axis must be below {}", call.input.ndim)
    channels = call.input.shape[checks.dimension("axis", call.axis, call.input.ndim)]
    require(call.scales.ndim > 0, "scales must be a vector", error=IndexError)
    count = call.scales.shape[0]
    text = "{} must have {} elements, one for each channel, got {}"
    require(guard_or_false(count == 1) or count == channels, text, "scales", channels, count)
    for name in ("scales", "zero_points"):
        if (vector := getattr(call, name)) is not None:
            require(vector.numel() == count, text, name, count, vector.numel())


@validates("quantized_decomposed.quantize_per_channel")
def _quantize_per_channel(call: SimpleNamespace) -> None:
    checks.dtype("input", call.input, _SOURCES, AssertionError)
    _check_range(call)
    _check_channels(call)


@validates("quantized_decomposed.dequantize_per_channel")
def _dequantize_per_channel(call: SimpleNamespace) -> None:
    checks.dtype("input", call.input, [call.dtype], AssertionError)
    _check_range(call)
    _check_channels(call)


@validates("quantized_decomposed.fake_quant_per_channel")
def _fake_quant_per_channel(call: SimpleNamespace) -> None:
    checks.dtype("input", call.input, [torch.float32], AssertionError)
    _check_channels(call)


@validates("quantized_decomposed.quantize_per_token")
def _quantize_per_token(call: SimpleNamespace) -> None:
    _check_range(call)
    tokens = math.prod(call.input.shape[:-1])
    for name in ("scales", "zero_points"):
        count = getattr(call, name).numel()
        _assert(count == tokens, "{} must have {} elements, one for each token", name, tokens)
    _dequantize_per_token(call)


@validates("quantized_decomposed.dequantize_per_token")
def _dequantize_per_token(call: SimpleNamespace) -> None:
    checks.expands_to("scales", call.scales, call.input.shape)
    checks.expands_to("zero_points", call.zero_points, call.input.shape)


def in_groups(input: Tensor, scales: Tensor, group_size: Size) -> Tensor:
    """A row for each group. With one column of scales, a group may be longer than the rows."""
    rows, width = input.shape
    if guard_or_false(scales.shape[-1] == 1) and guard_or_false(group_size > width):
        group_size = width
    _assert(width % group_size == 0, "group_size {} must divide the width {}", group_size, width)
    return input.reshape(rows * (width // group_size), group_size)


@validates("quantized_decomposed.quantize_per_channel_group")
@validates("quantized_decomposed.dequantize_per_channel_group")
def _check_groups(call: SimpleNamespace) -> None:
    _assert(call.group_size > 1, "group_size must be above 1, got {}", call.group_size)
    checks.rank("input", call.input, 2, error=AssertionError)
    groups = in_groups(call.input, torch.atleast_1d(call.scales), call.group_size).shape[0]
    for name in ("scales", "zero_points"):
        if (given := getattr(call, name)) is not None:
            fits = guard_or_false(given.numel() == 1) or given.numel() == groups
            require(fits, "{} must have {} elements, one for each group", name, groups)


@meta("quantized_decomposed.quantize_per_channel_group", replaces="keeps the strides of its input")
def quantize_per_channel_group(input: Tensor, scales: Tensor, *options: Any) -> Tensor:
    *_, dtype, group_size = options
    groups = in_groups(input, torch.atleast_1d(scales), group_size)
    return torch.empty_like(groups, dtype=dtype).reshape(input.shape)


@validates("quantized_decomposed.choose_qparams.tensor")
@validates("quantized_decomposed.choose_qparams_symmetric.tensor")
def _choose_qparams(call: SimpleNamespace) -> None:
    checks.dtype("input", call.input, _SOURCES, AssertionError)
    _check_dtype(call.dtype, AssertionError)
    _assert(call.quant_min <= 0 <= call.quant_max, "quant_min to quant_max must include 0")
    _assert(call.quant_min < call.quant_max, "quant_min must be below quant_max")
    require(call.input.numel() > 0, "input must not be empty")


@validates("quantized_decomposed.choose_qparams_per_token_asymmetric")
def _choose_qparams_per_token_asymmetric(call: SimpleNamespace) -> None:
    checks.kernel_dtype("input", call.input, checks.REALS)


@meta("quantized_decomposed.choose_qparams_per_token", replaces="gives float64 and int64")
def choose_qparams_per_token(input: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    largest = input.abs().amax(-1, keepdim=True)
    require(dtype == torch.int8, "dtype must be torch.int8, got {}", dtype, error=Exception)
    scales = (largest.float() if largest.dtype == torch.float16 else largest) * 1.0
    return scales, torch.empty_like(scales)
