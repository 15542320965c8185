"""Wraps a built-in formula: checks and upcasts its arguments, and gives results eager's layout."""

import dataclasses
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from decomps.core.diagnostics import Declined
from decomps.core.entry import Function, decline_if_tracing_real_tensors
from decomps.core.layout import match_layout
from metas import devices
from metas.checks import HALVES, has_dtype, opmath_dtype
from metas.compat import tracing
from metas.outputs import infer_outputs


@dataclasses.dataclass(frozen=True)
class Formula:
    op: OpOverload
    func: Function
    dtypes: Collection[torch.dtype] | None
    upcast: bool
    cuda_dtypes: Collection[torch.dtype] = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor)]
        if any(t.layout != torch.strided or t.is_nested or t.is_quantized for t in tensors):
            raise Declined("only dense tensors have a Core ATen form")
        device = devices.accelerator(tensors)
        extra = self.cuda_dtypes if device else ()
        if self.dtypes and tensors and not has_dtype(tensors[0], (*self.dtypes, *extra)):
            raise Declined(f"there is no decomposition for {tensors[0].dtype}")
        if any(isinstance(value, torch.Generator) for value in (*args, *kwargs.values())):
            raise Declined("Core ATen's random ops take no generator")
        expected, depends_on_data = infer_outputs(self.op, args, kwargs)
        if depends_on_data:
            decline_if_tracing_real_tensors()
        if isinstance(expected, Tensor) and expected.layout != torch.strided:
            raise Declined("a sparse result has no Core ATen form")
        if device:
            args, kwargs = devices.with_scalars_on(device, (args, kwargs))
        narrow = (*HALVES, torch.complex32) if device else HALVES
        if self.upcast and any(t.dtype in narrow for t in tensors):
            args, kwargs = tree_map_only(
                Tensor,
                lambda t: t.to(opmath_dtype(t.dtype)) if t.dtype in narrow else t,
                (args, kwargs),
            )
        with tracing.python_dispatcher_if_fake():
            return match_layout(self.func(*args, **kwargs), expected, tensors)
