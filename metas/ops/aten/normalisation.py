"""Batch, group, layer and weight normalisation."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from metas import checks
from metas.checks import Size, opmath_dtype, require
from metas.compat.dispatcher import batch_norm_reserve
from metas.outputs import apply_output_mask, cpu_memory_format, on_cpu
from metas.registry import composite, meta

Optional = Tensor | None
UNDECLARED_MUTATION = "writes to the running statistics, which its schema does not say"
_FAULTS = "wrong strides, and wrong dtypes for the statistics of 16-bit inputs"


def _batch_norm_outputs(input: Tensor, training: bool, *parameters: Optional) -> tuple[Tensor, ...]:
    require(input.ndim >= 2, "input must be at least 2-D")
    checks.kernel_dtype("input", input)
    given = [p for p in parameters if p is not None]
    for parameter in given:
        require(parameter.numel() == input.shape[1], "each parameter must have one value a channel")
    if not on_cpu(input):
        wide = opmath_dtype(input.dtype)
        return torch.empty_like(input), *(input.new_empty(input.shape[1], dtype=wide) for _ in "mv")
    layout = torch.contiguous_format if input.is_contiguous() else suggest_memory_format(input)
    dtype = given[0].dtype if given else input.dtype
    is_mixed = input.dtype in checks.HALVES and dtype == torch.float32
    is_uniform = all(p.dtype == dtype for p in given) and (dtype == input.dtype or is_mixed)
    require(is_uniform, "the parameters must have the dtype of input, or float32 for 16 bits")
    statistics = (input.new_empty(input.shape[1] if training else 0, dtype=dtype) for _ in "mv")
    return torch.empty_like(input, memory_format=layout), *statistics


@meta("aten.native_batch_norm", "aten._native_batch_norm_legit.default", replaces=_FAULTS)
def batch_norm(
    input: Tensor,
    weight: Optional,
    bias: Optional,
    mean: Optional,
    var: Optional,
    training: bool,
    *_: float,
) -> tuple[Tensor, ...]:
    require(
        training or (mean is not None and var is not None), "inference needs running statistics"
    )
    return _batch_norm_outputs(input, training, weight, bias, mean, var)


@meta("aten._native_batch_norm_legit.no_stats", replaces=_FAULTS)
def batch_norm_without_statistics(
    input: Tensor, weight: Optional, bias: Optional, training: bool, *_: float
) -> tuple[Tensor, ...]:
    return batch_norm(input, weight, bias, None, None, training)


@meta("aten._native_batch_norm_legit_no_training", replaces=_FAULTS)
def batch_norm_in_inference(input: Tensor, *options: Any) -> tuple[Tensor, ...]:
    return _batch_norm_outputs(input, False, *options[:4])


@meta("aten._native_batch_norm_legit_functional", replaces=_FAULTS)
def functional_batch_norm(input: Tensor, *options: Any) -> tuple[Tensor, ...]:
    return *batch_norm(input, *options), *map(torch.empty_like, options[2:4])


@meta("aten._weight_norm_interface", replaces="wrong shapes for a flat g")
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    require(dim in (0, v.ndim - 1), "dim must be the first or the last, got {}", dim)
    require(g.numel() == v.shape[dim], "g must hold one value for each index along dim")
    checks.same_dtype(v=v, g=g)
    norm_dtype = opmath_dtype(g.dtype)
    return v.new_empty(v.shape), torch.empty_like(g, dtype=norm_dtype)


@meta("aten._weight_norm_interface_backward", replaces="does not check grad_w")
def weight_norm_backward(
    grad_w: Tensor, saved_v: Tensor, saved_g: Tensor, *_: Any
) -> tuple[Tensor, Tensor]:
    checks.shape("grad_w", grad_w, saved_v.shape)
    return saved_v.new_empty(saved_v.shape), saved_g.new_empty(saved_g.shape)


@meta("aten._batch_norm_with_update_functional", replaces=_FAULTS)
def batch_norm_with_update(input: Tensor, *options: Any) -> tuple[Tensor, ...]:
    *outputs, mean, var = functional_batch_norm(input, *options[:4], True)
    reserve = batch_norm_reserve(input, options[0], options[1], mean, var, options[5], True)
    return *outputs, reserve, mean, var


def _parameter_gradients(
    grad_input: Tensor, like: Tensor, shape: Sequence[Size], output_mask: Sequence[bool]
) -> tuple[Optional, ...]:
    grads = (grad_input, like.new_empty(shape), like.new_empty(shape))
    return apply_output_mask(grads, output_mask)


@meta("aten.batch_norm_backward", "aten.native_batch_norm_backward", replaces="wrong strides")
def batch_norm_backward(
    grad_out: Tensor, input: Tensor, weight: Optional, *options: Any
) -> tuple[Optional, ...]:
    layout, training = suggest_memory_format(input), options[4]
    # CUDA keeps channels last only in training, and only for an input without gaps.
    if not on_cpu(input) and not (training and input.is_contiguous(memory_format=layout)):
        layout = torch.contiguous_format
    like = input if weight is None else weight
    return _parameter_gradients(
        torch.empty_like(input, memory_format=layout), like, input.shape[1:2], options[6]
    )


@meta("aten.native_group_norm_backward", replaces="wrong strides")
def group_norm_backward(
    grad_out: Tensor, input: Tensor, mean: Tensor, rstd: Tensor, weight: Optional, *options: Any
) -> tuple[Optional, ...]:
    checks.same_dtype(input=input, grad_out=grad_out)
    N, C, HxW = options[:3]
    checks.shape("input", input, (N, C, *input.shape[2:]))
    for tensor in (input, grad_out):
        require(tensor.numel() == N * C * HxW, "input and grad_out must hold N C HxW values")
    checks.shape("mean", mean, (N, options[3]))
    checks.shape("rstd", rstd, mean.shape)
    require(weight is None or weight.numel() == C, "weight must hold C values")
    layout = cpu_memory_format(input)
    like = input if weight is None else weight
    return _parameter_gradients(
        torch.empty_like(input, memory_format=layout), like, options[1:2], options[-1]
    )


@meta("aten.native_layer_norm_backward", replaces="wrong strides")
def layer_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: Sequence[Size],
    mean: Tensor,
    rstd: Tensor,
    *options: Any,
) -> tuple[Optional, ...]:
    weight, bias, output_mask = options
    grads = (None if t is None else t.new_empty(t.shape) for t in (input, weight, bias))
    return apply_output_mask(grads, output_mask)


@composite("aten.batch_norm_update_stats", replaces=UNDECLARED_MUTATION)
def batch_norm_update_stats(
    input: Tensor, running_mean: Optional, running_var: Optional, momentum: float
) -> tuple[Tensor, Tensor]:
    """Each channel's mean and biased variance. The running variance takes the unbiased one."""
    require(input.ndim >= 2, "input must be at least 2-D")
    checks.kernel_dtype("input", input)
    wide = input.detach().to(opmath_dtype(input.dtype))
    variance, mean = torch.var_mean(wide, [0, *range(2, input.ndim)], correction=0)
    n = mean.new_full((), math.prod(input.shape[2:], start=input.shape[0]))
    update_running(running_mean, mean, momentum)
    update_running(running_var, variance * n / (n - 1), momentum)
    dtype = (input if running_mean is None else running_mean).dtype if on_cpu(input) else wide.dtype
    return mean.to(dtype), variance.to(dtype)


def update_running(running: Optional, new: Tensor, momentum: float) -> None:
    if running is not None:
        checks.shape("the running statistics", running, new.shape)
        running.copy_((1 - momentum) * running + momentum * new)
