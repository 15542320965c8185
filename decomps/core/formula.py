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
from metas.checks import HALVES, common_dtype, has_dtype, opmath_dtype
from metas.compat import tracing
from metas.outputs import infer_outputs
from metas.schemas import bind

_OPERANDS = ("self", "other", "exponent", "min", "max", "tensor1", "tensor2")


def _promoted_dtype(op: OpOverload, args: Any, kwargs: Any) -> torch.dtype | None:
    """The dtype to which a pointwise op promotes its operands."""
    if torch.Tag.pointwise not in op.tags or op._schema.arguments[0].name not in _OPERANDS:
        return None
    return common_dtype(*(x for name, x in bind(op, args, kwargs).items() if name in _OPERANDS))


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
            first, common = tensors[0], _promoted_dtype(self.op, args, kwargs)
            if common not in self.dtypes:
                raise Declined(f"there is no decomposition for {first.dtype}")
            infer_outputs(self.op, args, kwargs)  # the kernel may refuse to promote
            return self(*(each.to(common) if each is first else each for each in args), **kwargs)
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
