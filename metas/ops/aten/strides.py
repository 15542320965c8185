"""Ops whose metas in torch are right but for the strides of the result."""

from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from metas.outputs import Meta, cpu_memory_format, on_cpu
from metas.registry import meta

_FAULT = "wrong strides"


def _laid_out_like(pattern: Tensor, output: Tensor) -> Tensor:
    return torch.empty_like(pattern, dtype=output.dtype)


@meta("aten.div.Tensor_mode", wraps=True, replaces=_FAULT)
@meta("aten.copysign.Tensor", "aten.heaviside.default", wraps=True, replaces=_FAULT)
@meta("aten.hardsigmoid_backward", "aten.hardswish_backward", wraps=True, replaces=_FAULT)
@meta("aten.hardtanh_backward", "aten.softplus_backward", wraps=True, replaces=_FAULT)
def like_mul(torch_meta: Meta, a: Any, b: Any, *args: Any, **kwargs: Any) -> Tensor:
    output = torch_meta(a, b, *args, **kwargs)
    return _laid_out_like(a * b if isinstance(a, Tensor) else output, output)


@meta("aten.native_dropout_backward", wraps=True, replaces=_FAULT)
def dropout_backward(torch_meta: Meta, grad_output: Tensor, mask: Tensor, scale: float) -> Tensor:
    if on_cpu(grad_output):
        return like_mul(torch_meta, grad_output, mask, scale)
    output = torch_meta(grad_output, mask, scale)
    return torch.empty_like(output, memory_format=suggest_memory_format(grad_output))


@meta("aten.elu_backward", wraps=True, replaces=_FAULT)
def elu_backward(torch_meta: Meta, grad_output: Tensor, *options: Any) -> Tensor:
    output = torch_meta(grad_output, *options)
    return _laid_out_like(grad_output * options[-1], output)


@meta("aten.uniform", wraps=True, replaces=_FAULT)
def uniform(torch_meta: Meta, self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return _laid_out_like(self, torch_meta(self, *args, **kwargs))


@meta("aten.max_unpool2d", "aten.channel_shuffle", wraps=True, replaces=_FAULT)
def in_the_format_of_self(torch_meta: Meta, self: Tensor, *options: Any) -> Tensor:
    return torch.empty_like(torch_meta(self, *options), memory_format=cpu_memory_format(self))


@meta("aten.replication_pad2d_backward", wraps=True, replaces=_FAULT)
@meta("aten.replication_pad3d_backward", wraps=True, replaces=_FAULT)
@meta("aten.reflection_pad2d_backward", wraps=True, replaces=_FAULT)
@meta("aten.reflection_pad3d_backward", wraps=True, replaces=_FAULT)
def pad_backward(torch_meta: Meta, grad_output: Tensor, self: Tensor, padding: Any) -> Tensor:
    output = torch_meta(grad_output, self, padding)
    return torch.empty_like(output, memory_format=cpu_memory_format(self))


@meta("aten.normal.float_Tensor", "aten.any.dims", wraps=True, replaces=_FAULT)
@meta("aten.glu_backward", wraps=True, replaces=_FAULT)
@meta("aten._log_softmax_backward_data", wraps=True, replaces=_FAULT)
def contiguous(torch_meta: Meta, *args: Any, **kwargs: Any) -> Tensor:
    output = torch_meta(*args, **kwargs)
    return output.new_empty(output.shape)
