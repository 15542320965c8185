"""Rounding to the levels of an integer type and back, and the observer that chooses the levels.

Where a value lies between two levels, the order of the operations decides. This follows the
kernels, which multiply by the reciprocal of the scale, which they take in float32.
"""

from typing import Any

import torch
from torch import Tensor

from decomps.blocks.data_dependent import raise_if_any
from decomps.blocks.indexing import along, scalar
from decomps.blocks.precision import upcast
from decomps.core.diagnostics import Declined
from decomps.core.entry import current_options
from decomps.core.registry import decomposition
from metas.ops.aten.quantisation import OBSERVER_STATE, ZERO_POINT_OUT_OF_RANGE, is_unused_observer
from metas.outputs import on_cpu

Pair = tuple[Tensor, Tensor]

_SMALLEST_SCALE = 6.1e-5


def _as_float64(x: Tensor) -> Tensor:
    """`x` in float64, if the backend has that dtype."""
    target = current_options().target
    return x if target and torch.float64 not in target.dtypes else x.double()


def _level(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    return (x * scale.reciprocal()).round() + zero_point


def _split_float32(x: Tensor) -> Pair:
    """The leading 12 bits of a float32, and the others (Veltkamp)."""
    spread = x * 4097.0
    leading = spread - (spread - x)
    return leading, x - leading


def _fused_multiply_add(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """a b + c, rounded once to float32. Without float64, the two errors are found and added."""
    if (wide := _as_float64(a)).dtype == torch.float64:
        return (wide * b.double() + c.double()).float()
    (a_high, a_low), (b_high, b_low), product = _split_float32(a), _split_float32(b), a * b
    error = (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low
    total = product + c
    part = total - product
    error = error + ((product - (total - part)) + (c - part))
    return torch.where(error.abs() < 1, total + error, total)


def _level_of_the_sum(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """round(x / scale + zero_point). The kernels fuse the product and the sum, to round once."""
    return _fused_multiply_add(x, scale.reciprocal(), zero_point).round()


def _clipped(level: Tensor, quant_min: int, quant_max: int) -> Pair:
    """Also tells which levels were in range. NaN becomes the lowest."""
    is_above = level >= quant_min
    clipped = torch.where(is_above, level.clamp(max=quant_max), quant_min)
    return clipped, is_above & (level <= quant_max)


def _per_tensor(x: Tensor, scale: Tensor, zero_point: Tensor, low: int, high: int) -> Pair:
    """The last product is in float32, even for float64."""
    scale, zero_point = scale.reshape(()).float(), zero_point.reshape(()).float()
    level, mask = _clipped(_level(x, scale, zero_point), low, high)
    return (level - zero_point).float() * scale, mask


def _per_channel(
    x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, low: int, high: int
) -> Pair:
    is_fractional = zero_point.is_floating_point()
    scale, zero_point = (along(each.float(), axis, x.ndim) for each in (scale, zero_point))
    if is_fractional:
        level, mask = _clipped(_level_of_the_sum(x, scale, zero_point), low, high)
        return ((_as_float64(level) - zero_point) * scale).to(
            x.dtype
        ), mask  # 16 bits go by float32
    level, mask = _clipped(_level(x, scale, zero_point), low, high)
    return (level - zero_point) * scale, mask


def _is_on(switch: Tensor) -> Tensor:
    return switch.reshape(()).long() != 0


def _only_if(is_on: Tensor, self: Tensor, values: Tensor, mask: Tensor) -> Pair:
    return torch.where(is_on, values.to(self.dtype), self), mask | ~is_on


@decomposition("aten.fake_quantize_per_tensor_affine_cachemask")
def per_tensor(self: Tensor, scale: float, zero_point: int, quant_min: int, quant_max: int) -> Pair:
    """(clip(round(x / scale) + zero_point) - zero_point) scale, and where nothing was clipped."""
    step, zero = (scalar(number, self, torch.float32) for number in (scale, zero_point))
    return _per_tensor(self, step, zero, quant_min, quant_max)


@decomposition("aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def per_tensor_with_tensors(
    self: Tensor, scale: Tensor, zero_point: Tensor, enabled: Tensor, quant_min: int, quant_max: int
) -> Pair:
    """The kernel truncates this zero point, and takes one that is out of range."""
    quantised = _per_tensor(self, scale, zero_point.int(), quant_min, quant_max)
    return _only_if(_is_on(enabled), self, *quantised)


@decomposition("aten.fake_quantize_per_channel_affine_cachemask")
def per_channel(
    self: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Pair:
    """A floating-point zero point is added before rounding, and may be out of range."""
    if not zero_point.is_floating_point():
        raise_if_any((zero_point < quant_min) | (zero_point > quant_max), ZERO_POINT_OUT_OF_RANGE)
    return _per_channel(self, scale, zero_point, axis, quant_min, quant_max)


@decomposition("aten._fake_quantize_learnable_per_tensor_affine")
def learnable_per_tensor(
    self: Tensor, scale: Tensor, zero_point: Tensor, quant_min: int, quant_max: int, *_: float
) -> Tensor:
    """The zero point is rounded and clipped first."""
    zero = zero_point[0].float().round().clamp(quant_min, quant_max)
    return _per_tensor(self, scale[0], zero, quant_min, quant_max)[0]


@decomposition("aten._fake_quantize_learnable_per_channel_affine")
def learnable_per_channel(
    self: Tensor, scale: Tensor, zero_point: Tensor, axis: int, low: int, high: int, *_: float
) -> Tensor:
    return _per_channel(self, scale, zero_point.round().clamp(low, high).int(), axis, low, high)[0]


def _learnable_gradients(
    grad: Tensor, x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, factor: float = 1.0
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of learned step size quantisation, element by element.

    In range: 1 for x, (quantised x - x) / scale for the scale, and 0 for the zero point.
    Beyond it: 0, the last level less the zero point, and -scale. Unlike the forward, the kernels
    add the zero point before they round.
    """
    grad, scale = grad.float(), scale.float()
    level, mask = _clipped(_level_of_the_sum(x, scale, zero), low, high)
    steps = level - zero
    by_scale = torch.where(mask, (steps * scale - x) * scale.reciprocal(), steps)
    return grad * mask, grad * by_scale * factor, torch.where(mask, 0, grad * scale * -factor)


@decomposition("aten._fake_quantize_learnable_per_tensor_affine_backward")
def learnable_per_tensor_backward(
    grad: Tensor, self: Tensor, scale: Tensor, zero_point: Tensor, low: int, high: int, *factor: Any
) -> tuple[Tensor, ...]:
    """The kernel rounds the zero point as trunc(z + 1/2), so a negative one goes up by 1."""
    zero = (zero_point[0].reshape(()).float() + 0.5).clamp(low, high).trunc()
    grad_self, *shared = _learnable_gradients(
        grad, self, scale[0].reshape(()), zero, low, high, *factor
    )
    return grad_self, *(each.sum()[None] for each in shared)


@decomposition("aten._fake_quantize_learnable_per_channel_affine_backward")
def learnable_per_channel_backward(
    grad: Tensor, self: Tensor, scale: Tensor, zero_point: Tensor, axis: int, *options: Any
) -> tuple[Tensor, ...]:
    zero = zero_point.float().round().clamp(*options[:2])
    scale, zero = (along(each, axis, self.ndim) for each in (scale, zero))
    grad_self, *shared = _learnable_gradients(grad, self, scale, zero, *options)
    others = [dim for dim in range(self.ndim) if dim != axis]
    return grad_self, *(each.sum(others) if others else each for each in shared)


def _qparams(low: Tensor, high: Tensor, quant_min: int, quant_max: int, symmetric: bool) -> Pair:
    """The scale and the zero point whose levels span [low, high] and 0.

    `symmetric` counts only where the range has both signs. An empty range gets the scale 0.1.
    On the CPU, a scale too small for float16 is raised, and the range grows with it.
    """
    steps, is_centred = quant_max - quant_min, (low < 0) & (high > 0)
    if symmetric:
        below, above = -(steps // 2 + 1), steps // 2
        step = torch.maximum(low / below, high / above)
        low = torch.where(is_centred, step * below, low)
        high = torch.where(is_centred, step * above, high)
    low, high = low.clamp(max=0), high.clamp(min=0)
    scale = ((_as_float64(high) - _as_float64(low)) / steps).float()
    scale = torch.where(scale.reciprocal().isinf(), 0.1, scale)
    if on_cpu(scale):
        raised = scale.clamp(min=_SMALLEST_SCALE)
        growth = torch.where(scale < raised, raised / scale, 1)
        low, high, scale = low * growth, high * growth, raised
    first, last = _as_float64(low) / _as_float64(scale), _as_float64(high) / _as_float64(scale)
    is_nearer = abs(quant_min) + first.abs() < abs(quant_max) + last.abs()
    zero_point = torch.where(is_nearer, quant_min - first, quant_max - last)
    if symmetric:
        zero_point = torch.where(is_centred, (quant_min + quant_max) / 2, zero_point)
    return scale, zero_point.clamp(quant_min, quant_max).round()


@decomposition("aten._fused_moving_avg_obs_fq_helper_functional", upcast=False)
def fused_observer(
    self: Tensor,
    observer_on: Tensor,
    fake_quant_on: Tensor,
    running_min: Tensor,
    running_max: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    averaging_const: float,
    quant_min: int,
    quant_max: int,
    ch_axis: int,
    per_row_fake_quant: bool = False,
    symmetric_quant: bool = False,
) -> tuple[Tensor, ...]:
    """Move the running extremes towards those of `self`, choose levels for them, and quantise.

    An infinite running extreme means that nothing has been observed yet.
    """
    observes, quantises = _is_on(observer_on), _is_on(fake_quant_on)
    if per_row_fake_quant and ch_axis != 0 and not on_cpu(self):
        raise Declined("the kernel quantises along axis 0, whatever ch_axis is")
    if on_cpu(self) and self.dtype != torch.float32:
        raise_if_any(observes, f"the CPU observes only float32, and self is {self.dtype}")
    if per_row_fake_quant and ch_axis != 0:
        raise_if_any(observes, f"the CPU observes channels only at ch_axis 0, got {ch_axis}")
    if is_unused_observer(running_min, per_row_fake_quant):
        state = zip(
            (running_min, running_max, scale, zero_point), OBSERVER_STATE.values(), strict=True
        )
        running_min, running_max, scale, zero_point = (
            old.new_full([self.shape[ch_axis]], value) for old, value in state
        )

    def moved(running: Tensor, seen: Tensor) -> Tensor:
        seen = seen.to(running.dtype).reshape(running.shape)
        average = torch.where(running.isinf(), seen, running + averaging_const * (seen - running))
        return torch.where(observes, average, running)

    x = upcast(self)
    rows = x.movedim(ch_axis, 0)[..., None].flatten(1) if per_row_fake_quant else x.reshape(1, -1)
    low, high = moved(running_min, rows.amin(1)), moved(running_max, rows.amax(1))
    chosen = _qparams(low.float(), high.float(), quant_min, quant_max, symmetric_quant)
    scale, zero_point = (
        torch.where(quantises, new.reshape(old.shape).to(old.dtype), old)
        for new, old in zip(chosen, (scale, zero_point), strict=True)
    )
    if per_row_fake_quant:
        raise_if_any(quantises & chosen[1].isnan(), f"{ZERO_POINT_OUT_OF_RANGE}: it is NaN")
        quantised = _per_channel(x, scale, zero_point, ch_axis, quant_min, quant_max)
    else:
        quantised = _per_tensor(x, scale, zero_point.int(), quant_min, quant_max)
    return *_only_if(quantises, x, *quantised), low, high, scale, zero_point
