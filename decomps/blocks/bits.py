"""The bits of numbers, by exact arithmetic: Core ATen has no reinterpreting cast and no shift.

Bits are held as a signed int32, or as an int64 for 8 bytes. The sign and the payload of a NaN
cannot be read, so it has the bits of `float("nan")`.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from decomps.blocks.indexing import floor_div
from decomps.blocks.signs import is_negative
from metas.checks import FLOAT8S, FLOATS, INTEGERS

POWERS_OF_TWO = torch.float8_e8m0fnu
"""This dtype holds the exponent of a float32, and nothing else."""
ALL_FLOAT8S = (*FLOAT8S, POWERS_OF_TWO)
_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
READABLE = (*FLOATS, *ALL_FLOAT8S, *INTEGERS, *_UNSIGNED, torch.bool)


class _Format(NamedTuple):
    fraction_bits: int
    tiny: float
    """The smallest normal number."""
    binades: int
    """How many times `tiny` can be doubled without overflow."""
    infinity: int | None
    nan: int

    @property
    def has_negative_zero(self) -> bool:
        """In a format without -0, those bits mean NaN."""
        return self.nan > 0


_FORMATS = {
    torch.float64: _Format(52, 2.0**-1022, 2045, 0x7FF << 52, 0xFFF << 51),
    torch.float32: _Format(23, 2.0**-126, 253, 0x7F800000, 0x7FC00000),
    torch.bfloat16: _Format(7, 2.0**-126, 253, 0x7F80, 0x7FC0),
    torch.float16: _Format(10, 2.0**-14, 29, 0x7C00, 0x7E00),
    torch.float8_e5m2: _Format(2, 2.0**-14, 29, 0x7C, 0x7F),
    torch.float8_e4m3fn: _Format(3, 2.0**-6, 14, None, 0x7F),
    torch.float8_e5m2fnuz: _Format(2, 2.0**-15, 30, None, -0x80),
    torch.float8_e4m3fnuz: _Format(3, 2.0**-7, 14, None, -0x80),
}


def _search_steps(span: int) -> Iterator[int]:
    """The steps of a binary search, which add up to `span`."""
    while span:
        yield (step := (span + 1) // 2)
        span -= step


def _binade(size: Tensor, form: _Format) -> tuple[Tensor, list[tuple[Tensor, int]]]:
    """The largest power of two up to `size`, at least `tiny`; and the steps of the search."""
    power, taken = size.new_full((), form.tiny), []
    for step in _search_steps(form.binades):
        higher = power * 2.0**step
        taken.append((size >= higher, step))
        power = torch.where(taken[-1][0], higher, power)
    return power, taken


def _integer_dtype(size: int) -> torch.dtype:
    return torch.int64 if size == 8 else torch.int32


def _float_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def _signed(bits: Tensor, size: int) -> Tensor:
    """The lowest `size` bytes, as a signed number."""
    if size == bits.itemsize:
        return bits
    half = 1 << (8 * size - 1)
    return (bits & (half - 1)) - (bits & half)


def _float_bits(x: Tensor, dtype: torch.dtype) -> Tensor:
    form, integer_dtype = _FORMATS[dtype], _integer_dtype(dtype.itemsize)
    size, unit = torch.where(x.isfinite(), x.abs(), 0), 1 << form.fraction_bits
    power, taken = _binade(size, form)
    bits = (size / power * float(unit)).to(
        integer_dtype
    )  # the leading 1 counts as the first binade
    for is_taken, step in taken:
        bits = torch.where(is_taken, bits + step * unit, bits)
    if form.infinity is not None:
        bits = torch.where(x.isinf(), form.infinity, bits)
    largest = (1 << (8 * dtype.itemsize - 1)) - 1
    return torch.where(x.isnan(), form.nan, torch.where(is_negative(x), bits - largest - 1, bits))


def _float_of(bits: Tensor, dtype: torch.dtype) -> Tensor:
    form, largest = _FORMATS[dtype], (1 << (8 * dtype.itemsize - 1)) - 1
    unit = 1 << form.fraction_bits
    rest = size = bits & largest
    power = bits.new_full((), form.tiny, dtype=_float_dtype(dtype))
    for step in _search_steps(form.binades):
        is_taken = rest >= (step + 1) * unit
        rest = torch.where(is_taken, rest - step * unit, rest)
        power = torch.where(is_taken, power * 2.0**step, power)
    value = rest.to(power.dtype) / float(unit) * power
    if form.infinity is None:
        is_nan = (size if form.has_negative_zero else bits) == form.nan
    else:
        value, is_nan = torch.where(size == form.infinity, math.inf, value), size > form.infinity
    return torch.where(is_nan, math.nan, torch.where(bits < 0, value * -1.0, value))


def bits_of(x: Tensor) -> Tensor:
    if x.dtype == POWERS_OF_TWO:
        return _signed(floor_div(_float_bits(x.float(), torch.float32), 1 << 23), 1)
    if x.is_floating_point():
        return _float_bits(x.to(_float_dtype(x.dtype)), x.dtype)
    bits = x.to(_integer_dtype(x.itemsize))
    return bits if x.dtype.is_signed else _signed(bits, x.itemsize)


def from_bits(bits: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype == POWERS_OF_TWO:
        # Its smallest number and its NaN are those of float32 with the first fraction bit set.
        field = bits & 255
        word = field * (1 << 23)
        word = torch.where((field == 0) | (field == 255), word + (1 << 22), word)
        return _float_of(word, torch.float32).to(dtype)
    if dtype.is_floating_point:
        return _float_of(bits, dtype).to(dtype)
    is_plain = dtype.is_signed or dtype.itemsize == bits.itemsize
    return (bits if is_plain else bits & ((1 << 8 * dtype.itemsize) - 1)).to(dtype)


def regrouped(bits: Tensor, old: int, new: int) -> Tensor:
    """Numbers of `old` bytes as ones of `new` bytes, along the last dimension, low byte first."""
    if old == new:
        return bits
    count, base = max(old, new) // min(old, new), 1 << 8 * min(old, new)
    if old > new:
        digits = [bits, *(floor_div(bits, base**place) for place in range(1, count))]
        return _signed(torch.stack(digits, -1).flatten(-2), new).to(_integer_dtype(new))
    *lower, total = (
        bits.to(_integer_dtype(new)).unflatten(-1, (bits.shape[-1] // count, count)).unbind(-1)
    )
    for digit in reversed(lower):
        total = total * base + (digit & (base - 1))
    return total


def rounded_to(dtype: torch.dtype, x: Tensor, overflow: float) -> Tensor:
    """The nearest value of a float8 type, as a float32. `overflow` is what a larger one becomes."""
    size = x.abs()
    if dtype == POWERS_OF_TWO:
        power, _ = _binade(size, _FORMATS[torch.float32])
        nearest = torch.where(size >= power * 1.5, power * 2, power)
        is_least = size * 2 <= torch.finfo(torch.float32).tiny
        nearest = torch.where(is_least, torch.finfo(dtype).tiny, nearest)
        return torch.where(size < 1.5 * 2.0**127, nearest, overflow)
    form = _FORMATS[dtype]
    step = _binade(size, form)[0] / float(1 << form.fraction_bits)
    nearest = (x / step).round() * step
    if not form.has_negative_zero:
        nearest = torch.where(nearest == 0, 0.0, nearest)
    return torch.where(nearest.abs() > torch.finfo(dtype).max, x.sign() * overflow, nearest)
