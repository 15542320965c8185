"""Fake quantisation, and products of quantised matrices."""

import math
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import DynamicOutputShapeException

from metas import checks
from metas.checks import HALVES, guard_or_false, require
from metas.compat import tracing
from metas.compat.devices import device_of
from metas.outputs import on_cpu
from metas.registry import composite, fake_rule, meta, validates
from metas.schemas import bind

Pair = tuple[Tensor, Tensor]

ZERO_POINT_OUT_OF_RANGE = "zero_point must be between quant_min and quant_max"
TENSORWISE, ROWWISE = 0, 1
"""The scaling recipes that the CPU has, by their numbers in `torch.nn.functional.ScalingType`."""


def _values_and_mask(self: Tensor, quant_min: int, quant_max: int) -> Pair:
    require(quant_min <= quant_max, "quant_min must not exceed quant_max")
    checks.kernel_dtype("self", self)
    return torch.empty_like(self), torch.empty_like(self, dtype=torch.bool)


def _check_scalars(**tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        require(tensor.numel() == 1, "{} must have one element, got {}", name, tensor.numel())


def _check_first_elements(**tensors: Tensor) -> None:
    """For kernels that read `tensor[0]` alone."""
    for name, tensor in tensors.items():
        has_first = tensor.ndim > 0 and tensor.shape[0] > 0
        require(has_first, "{} must be a vector of one element", name, error=IndexError)
        _check_scalars(**{name: tensor[0]})


def _check_per_channel(self: Tensor, axis: int, **vectors: Tensor) -> None:
    channels = self.shape[checks.dimension("axis", axis, self.ndim)]
    require(axis >= 0, "axis must not be negative, got {}", axis)
    for name, vector in vectors.items():
        checks.shape(name, vector, [channels])


@meta("aten.fake_quantize_per_tensor_affine_cachemask")
def per_tensor(self: Tensor, scale: float, zero_point: int, quant_min: int, quant_max: int) -> Pair:
    is_within = quant_min <= zero_point <= quant_max or quant_min > quant_max
    require(is_within, ZERO_POINT_OUT_OF_RANGE + ", got {}", zero_point)
    return _values_and_mask(self, quant_min, quant_max)


@meta("aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def per_tensor_with_tensors(
    self: Tensor, scale: Tensor, zero_point: Tensor, enabled: Tensor, quant_min: int, quant_max: int
) -> Pair:
    _check_scalars(scale=scale, zero_point=zero_point, fake_quant_enabled=enabled)
    return _values_and_mask(self, quant_min, quant_max)


@meta("aten.fake_quantize_per_channel_affine_cachemask")
def per_channel(
    self: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Pair:
    checks.dtype("scale", scale, (torch.float32, *([] if on_cpu(self) else [torch.bfloat16])))
    checks.dtype("zero_point", zero_point, (torch.int32, torch.float32, torch.float16))
    _check_per_channel(self, axis, scale=scale, zero_point=zero_point)
    require(zero_point.is_floating_point() or scale.shape[0] > 0, "self must have a channel")
    return _values_and_mask(self, quant_min, quant_max)


@composite("aten.fake_quantize_per_channel_affine_cachemask_backward", replaces="fails on a symbol")
def per_channel_backward(grad: Tensor, mask: Tensor) -> Tensor:
    checks.dtype("mask", mask, [torch.bool])
    require(mask.numel() == grad.numel(), "mask must have as many elements as grad")
    return grad * mask


@meta("aten._fake_quantize_learnable_per_tensor_affine")
def learnable_per_tensor(
    self: Tensor, scale: Tensor, zero_point: Tensor, quant_min: int, quant_max: int, *_: float
) -> Tensor:
    _check_first_elements(scale=scale, zero_point=zero_point)
    return _values_and_mask(self, quant_min, quant_max)[0]


@meta("aten._fake_quantize_learnable_per_channel_affine")
def learnable_per_channel(
    self: Tensor, scale: Tensor, zero_point: Tensor, axis: int, low: int, high: int, *_: float
) -> Tensor:
    return per_channel(self, scale, zero_point.int(), axis, low, high)[0]


def _learnable_gradients(
    grad: Tensor, self: Tensor, scale: Tensor, zero_point: Tensor, quant_min: int, quant_max: int
) -> tuple[Tensor, Tensor]:
    """The gradient of `self`, and an empty tensor with the dtype of all three gradients."""
    if self.dtype != torch.bfloat16:
        checks.dtype("self", self, (torch.float32, torch.bfloat16))
        checks.same_dtype(self=self, grad=grad, scale=scale, zero_point=zero_point)
    checks.shape("grad", grad, self.shape)
    require(quant_min <= 0 <= quant_max, "the range from quant_min to quant_max must include 0")
    return torch.empty_like(self, dtype=torch.float32), self.new_empty(0, dtype=torch.float32)


@meta("aten._fake_quantize_learnable_per_tensor_affine_backward")
def learnable_per_tensor_backward(
    grad: Tensor, self: Tensor, scale: Tensor, zero_point: Tensor, low: int, high: int, *_: float
) -> tuple[Tensor, ...]:
    _check_first_elements(scale=scale, zero_point=zero_point)
    grad_self, like = _learnable_gradients(grad, self, scale, zero_point, low, high)
    return grad_self, like.new_empty(1), like.new_empty(1)


@meta("aten._fake_quantize_learnable_per_channel_affine_backward")
def learnable_per_channel_backward(
    grad: Tensor, self: Tensor, scale: Tensor, zero_point: Tensor, axis: int, *options: Any
) -> tuple[Tensor, ...]:
    grad_self, like = _learnable_gradients(grad, self, scale, zero_point, *options[:2])
    _check_per_channel(self, axis, scale=scale, zero_point=zero_point)
    require(scale.shape[0] > 0, "self must have a channel")
    return grad_self, like.new_empty(scale.shape), like.new_empty(scale.shape)


def is_unused_observer(running_min: Tensor, per_row_fake_quant: bool) -> bool:
    """Whether a per-channel observer's state is still empty. The kernel then resizes it."""
    return per_row_fake_quant and guard_or_false(running_min.numel() == 0)


OBSERVER_STATE = {"running_min": math.inf, "running_max": -math.inf, "scale": 1, "zero_point": 0}
"""What each channel has before the first observation."""


def _resizes_in_dynamo(*args: Any, **kwargs: Any) -> bool:
    call = bind(torch.ops.aten._fused_moving_avg_obs_fq_helper.default, args, kwargs)
    is_first = is_unused_observer(call["running_min"], call["per_row_fake_quant"])
    return is_first and tracing.is_in_dynamo()


@fake_rule("aten._fused_moving_avg_obs_fq_helper", when=_resizes_in_dynamo)
def first_observation(*_args: Any, **_kwargs: Any) -> Any:
    """A graph cannot resize its inputs, so Dynamo must break it at this one call."""
    raise DynamicOutputShapeException(checks.current_op())


@meta("aten._fused_moving_avg_obs_fq_helper_functional")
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
    require(ch_axis < self.ndim, "ch_axis must be below {}, got {}", self.ndim, ch_axis)
    require(self.numel() > 0, "self must not be empty")
    require(quant_min < quant_max, "quant_min must be below quant_max")
    _check_scalars(observer_on=observer_on, fake_quant_on=fake_quant_on)
    state = {"running_min": running_min, "running_max": running_max}
    for name, tensor in state.items() if on_cpu(self) else ():
        checks.dtype(name, tensor, [torch.float32])
    state |= {"scale": scale, "zero_point": zero_point}
    if is_unused_observer(running_min, per_row_fake_quant):
        state = {name: tensor.new_empty(self.size(ch_axis)) for name, tensor in state.items()}
    if per_row_fake_quant:
        _check_per_channel(self, ch_axis, **state)
        per_channel(self, state["scale"], state["zero_point"], ch_axis, quant_min, quant_max)
    else:
        _check_scalars(**state)
        _check_first_elements(scale=scale, zero_point=zero_point)
    return *_values_and_mask(self, quant_min, quant_max), *map(torch.empty_like, state.values())


def _is_for_the_cpu(tensor: Tensor) -> bool:
    """The kernels of other devices accept more arguments, and so does the meta device."""
    return device_of(tensor).type == "cpu"


@validates("aten._weight_int8pack_mm")
def _check_int8_weights(call: SimpleNamespace) -> None:
    if _is_for_the_cpu(call.self):
        checks.same_dtype(self=call.self, scales=call.scales)
        checks.shape("mat2", call.mat2, (*call.mat2.shape[:1], *call.self.shape[1:]))
        checks.shape("scales", call.scales, call.mat2.shape[:1])


@validates("aten._convert_weight_to_int4pack_for_cpu")
def _check_int4_packing(call: SimpleNamespace) -> None:
    checks.rank("self", call.self, 2)
    rows, columns = call.self.shape
    require(rows % 16 == 0, "the rows of self must be a multiple of 16, got {}", rows)
    require(columns % 2 == 0, "the columns of self must be even, got {}", columns)


@validates("aten._weight_int4pack_mm_for_cpu")
def _check_int4_weights(call: SimpleNamespace) -> None:
    checks.rank("self", call.self, 2)
    checks.rank("mat2", call.mat2, 2)
    checks.one_of("qGroupSize", call.qGroupSize, (32, 64, 128, 256))
    rows, depth = call.mat2.shape[0], call.self.shape[1]
    require(rows % 16 == 0, "the rows of mat2 must be a multiple of 16, got {}", rows)
    require(depth % call.qGroupSize == 0, "qGroupSize must divide the {} columns of self", depth)
    checks.shape("mat2", call.mat2, [rows, depth // 2])
    checks.shape("qScaleAndZeros", call.qScaleAndZeros, [depth // call.qGroupSize, rows, 2])
    checks.same_dtype(self=call.self, qScaleAndZeros=call.qScaleAndZeros)


def _check_scaled_operands(call: SimpleNamespace, error: type[Exception]) -> None:
    checks.rank("self", call.self, 2, error=error)
    checks.rank("mat2", call.mat2, 2, error=error)
    columns = call.mat2.shape[1]
    checks.shape("mat2", call.mat2, [call.self.shape[1], columns], error=error)
    if call.bias is not None:
        require(call.bias.numel() == columns, "bias must have {} elements", columns, error=error)


def _check_cpu_scales(self: Tensor, mat2: Tensor, scale_a: Tensor, scale_b: Tensor) -> None:
    for name, matrix in {"self": self, "mat2": mat2}.items():
        checks.dtype(name, matrix, checks.FLOAT8S, error=ValueError)
    for name, scale in {"scale_a": scale_a, "scale_b": scale_b}.items():
        checks.dtype(name, scale, [torch.float32], error=ValueError)
    if not (guard_or_false(scale_a.numel() == 1) and guard_or_false(scale_b.numel() == 1)):
        checks.shape("scale_a", scale_a, [self.shape[0], 1], error=ValueError)
        checks.shape("scale_b", scale_b, [1, mat2.shape[1]], error=ValueError)


@validates("aten._scaled_mm")
def _check_scaled_mm(call: SimpleNamespace) -> None:
    _check_scaled_operands(call, RuntimeError)
    if _is_for_the_cpu(call.self):
        checks.rank("scale_b", call.scale_b, 0, 1, 2)
        _check_cpu_scales(call.self, call.mat2, call.scale_a, call.scale_b)
    if call.scale_result is not None:
        _check_scalars(scale_result=call.scale_result)
        checks.dtype("scale_result", call.scale_result, [torch.float32])


@validates("aten._scaled_mm_v2")
def _check_scaled_mm_v2(call: SimpleNamespace) -> None:
    _check_scaled_operands(call, ValueError)
    if _is_for_the_cpu(call.self):
        recipes = [*call.recipe_a, *call.recipe_b]
        is_plain = recipes in ([TENSORWISE] * 2, [ROWWISE] * 2)
        is_plain &= len(call.scale_a) == len(call.scale_b) == 1
        text = "the CPU takes one scale per tensor or per row, with no swizzle"
        require(is_plain and not any([*call.swizzle_a, *call.swizzle_b]), text, error=ValueError)
        _check_cpu_scales(call.self, call.mat2, call.scale_a[0], call.scale_b[0])
        if call.bias is not None:
            checks.dtype("bias", call.bias, (torch.float32, *HALVES), error=ValueError)
