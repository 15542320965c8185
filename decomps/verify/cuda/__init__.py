"""CPU kernels for ops that torch has on CUDA alone, so that their programs run without a GPU.

They are written plainly, after the CUDA kernels' source, and share no code with the entries.
"""

import functools
import importlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only

from metas import schemas
from metas.checks import opmath_dtype
from metas.compat.dispatcher import has_kernel

F = TypeVar("F", bound=Callable[..., Any])
_FAMILIES = ("attention", "cudnn", "normalisation", "recurrent", "small_ops")
_kernels: dict[OpOverload, Callable[..., Any]] = {}


def cpu_kernel(*names: str) -> Callable[[F], F]:
    """Register `function(call)`, which gets the op's arguments as attributes, and its `name`."""

    def decorate(function: F) -> F:
        ops = (op for name in names for op in schemas.functional_overloads(f"aten.{name}"))
        _kernels.update(dict.fromkeys(ops, function))
        return function

    return decorate


def to_opmath(values: Any) -> Any:
    """The tensors in the dtype that CUDA's kernels compute in. Those take only real floats."""

    def convert(tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            raise NotImplementedError(f"the CUDA kernel is not implemented for {tensor.dtype}")
        return tensor.to(opmath_dtype(tensor.dtype))

    return tree_map_only(Tensor, convert, values)


def _run(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return _kernels[op](SimpleNamespace(name=op._opname, **schemas.bind(op, args, kwargs)))


@functools.cache
def _ops_without_cpu_kernel() -> list[OpOverload]:
    for family in _FAMILIES:
        importlib.import_module(f"{__name__}.{family}")
    return [op for op in _kernels if not has_kernel(op, "CPU")]


def serves(op: OpOverload) -> bool:
    """Whether the op needs a CPU kernel from here, or calls an op that does, as `varlen_attn`."""
    return op in _ops_without_cpu_kernel() or op.namespace == "torch_attn"


@functools.cache
def install() -> torch.library.Library:
    """Give the dispatcher the kernels that it lacks. They last as long as the cached library."""
    library = torch.library.Library("aten", "IMPL")
    for op in _ops_without_cpu_kernel():
        library.impl(op, functools.partial(_run, op), "CPU")
    return library
