"""Tensors made from numbers."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.factories import evenly_spaced
from decomps.core.diagnostics import Declined
from decomps.core.registry import decomposition
from metas.checks import COMPLEXES, FLOATS, INTEGERS, Size, opmath_dtype, require

aten = torch.ops.aten


def _dtype(options: dict[str, Any]) -> torch.dtype:
    return options.get("dtype") or torch.get_default_dtype()


@decomposition("aten.new_empty_strided", use_meta=False)
def new_empty_strided(
    self: Tensor, size: Sequence[Size], stride: Sequence[Size], **options: Any
) -> Tensor:
    given = {name: value for name, value in options.items() if value is not None}
    return aten.empty_strided(size, stride, **{"dtype": self.dtype, "device": self.device} | given)


@decomposition("aten._efficientzerotensor", use_meta=False)
def zeros(size: Sequence[Size], **options: Any) -> Tensor:
    return aten.zeros.default(size, **options)


@decomposition("aten.empty.memory_format")
@decomposition("aten.empty_strided.default")
def empty(size: Sequence[Size], *stride: Any, **options: Any) -> Tensor:
    """The values are unspecified, so zeros will do."""
    return aten.full.default(size, 0, dtype=_dtype(options), device=options.get("device"))


@decomposition("aten.scalar_tensor.default")
def scalar_tensor(s: float, **options: Any) -> Tensor:
    is_lost = isinstance(s, complex) and s.imag != 0 and not _dtype(options).is_complex
    require(not is_lost, "s is complex, and dtype is not")
    return aten.full((), s, dtype=_dtype(options), device=options.get("device"))


@decomposition("aten.full_like.default", upcast=False)
def full_like(self: Tensor, fill_value: float, **options: Any) -> Tensor:
    dtype, device = options.get("dtype") or self.dtype, options.get("device") or self.device
    return aten.full.default(self.shape, fill_value, dtype=dtype, device=device)


@decomposition("aten.linspace", replaces="does not truncate the ends for an integer dtype")
def linspace(start: Any, end: Any, steps: int, **options: Any) -> Tensor:
    """Equal steps. For an integer dtype, the kernel truncates the ends first.

    It then steps in float64 on the CPU, and in float32 on CUDA.
    """
    is_complex = any(torch.result_type(x, 1.0).is_complex for x in (start, end))
    dtype = _dtype(options)
    dtype = dtype.to_complex() if is_complex and dtype not in COMPLEXES else dtype
    if dtype == torch.bool:
        raise Declined("there is no decomposition for torch.bool")
    device = options.get("device")
    if device is None and (ends := [x for x in (start, end) if isinstance(x, Tensor)]):
        device = ends[0].device
    is_for_cuda = device is not None and torch.device(device).type == "cuda"
    in_float64 = dtype in INTEGERS and not is_for_cuda
    wide = torch.float64 if in_float64 else opmath_dtype(dtype)
    first, last = (
        aten._to_copy(x, device=device, dtype=wide)
        if isinstance(x, Tensor)
        else aten.full((), x, dtype=wide, device=device)
        for x in (start, end)
    )
    if dtype in INTEGERS:
        first, last = first.trunc(), last.trunc()
    return evenly_spaced(first, last, steps)


def _phase(window_length: int, periodic: bool, options: dict[str, Any]) -> Tensor:
    """From 0 to 1 over the window; 1/2 for a window of one point."""
    dtype = _dtype(options)
    require(dtype in FLOATS, "dtype must be floating, got {}", dtype)
    require(window_length >= 0, "window_length must not be negative")
    wide = opmath_dtype(dtype)
    place = torch.arange(window_length, dtype=wide, device=options.get("device"))
    return place + 0.5 if window_length == 1 else place / (window_length - (not periodic))


@decomposition("aten.bartlett_window")
def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """1 - |2 t - 1|."""
    return 1 - (2 * _phase(window_length, periodic, options) - 1).abs()


@decomposition("aten.blackman_window")
def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """0.42 - 0.5 cos 2 pi t + 0.08 cos 4 pi t."""
    angle = 2 * math.pi * _phase(window_length, periodic, options)
    return 0.08 * (2 * angle).cos() - 0.5 * angle.cos() + 0.42  # in this order, the ends are 0


@decomposition("aten.hamming_window")
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Any,
) -> Tensor:
    """alpha - beta cos 2 pi t; 1 for a window of one point."""
    phase = _phase(window_length, periodic, options)
    return (
        torch.ones_like(phase) if window_length == 1 else alpha - beta * (2 * math.pi * phase).cos()
    )


@decomposition("aten.kaiser_window")
def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any
) -> Tensor:
    """I0(2 beta sqrt(t (1 - t))) / I0(beta)."""
    t = _phase(window_length, periodic, options)
    return (2 * beta * (t * (1 - t)).sqrt()).i0() / t.new_full((), beta).i0()


@decomposition("aten.fft_fftfreq", fixed={"one_sided": False})
@decomposition("aten.fft_rfftfreq", fixed={"one_sided": True})
def frequencies(n: int, d: float = 1.0, *, one_sided: bool, **options: Any) -> Tensor:
    """k / (n d), with the upper half of k counted from -n / 2 unless it is left out."""
    k = torch.arange(n // 2 + 1 if one_sided else n, device=options.get("device"))
    k = k if one_sided else torch.where(k < (n + 1) // 2, k, k - n)
    dtype = opmath_dtype(_dtype(options))
    return k.to(dtype) / (n * d)
