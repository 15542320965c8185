"""The right answer: eager's kernels, less their known faults and their undefined outputs."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor
from torch._ops import OpOverload, OpOverloadPacket
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

from metas import schemas
from metas.compat.dispatcher import redispatch

F = TypeVar("F", bound=Callable[..., Any])

# Keyed by the name of the packet, as an op may be defined late, or not at all.
_corrections: dict[str, Callable[..., Any]] = {}
_canonical_forms: dict[str, Callable[..., Any]] = {}


def _keyed(table: dict[str, Callable[..., Any]], names: tuple[str, ...]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        table.update(dict.fromkeys(names, function))
        return function

    return decorate


def corrects(*names: str) -> Callable[[F], F]:
    """Register `function(kernel, **arguments)`, which gives what a faulty kernel should."""
    return _keyed(_corrections, names)


def canonicalises(*names: str) -> Callable[[F], F]:
    """Register `function(outputs, **arguments)`, which erases what the op leaves undefined."""
    return _keyed(_canonical_forms, names)


def run_kernel(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if op.namespace == "fbgemm" and not op._schema.is_mutable:  # many ignore the strides of indices
        args, kwargs = tree_map_only(
            Tensor, lambda t: t if t.is_floating_point() else t.contiguous(), (args, kwargs)
        )
    correction = _corrections.get(op._schema.name)
    if correction is None:
        return redispatch(op, *args, **kwargs)

    def kernel(**arguments: Any) -> Any:
        schema = op._schema.arguments
        positional = [arguments[a.name] for a in schema if not a.kwarg_only]
        return op(*positional, **{a.name: arguments[a.name] for a in schema if a.kwarg_only})

    return redispatch(correction, kernel, **schemas.bind(op, args, kwargs))


def defined_part(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], outputs: Any) -> Any:
    if isinstance(op, OpOverload) and (form := _canonical_forms.get(op._schema.name)):
        return form(outputs, **schemas.bind(op, args, kwargs))
    return outputs


class Reference(TorchDispatchMode):
    """Eager execution with the corrections applied, in the backward pass too."""

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return run_kernel(func, args, kwargs or {})


class Kernels(TorchFunctionMode):
    """Eager execution, corrected or not, that other dispatch modes can watch without harm."""

    # These, or their corrections, get their gradients from the ops that they call,
    # which any dispatch mode would hide.
    _TRANSPARENT = (
        "fbgemm.jagged_dense_elementwise_add",
        "fbgemm.permute_2D_sparse_data",
        "fbgemm.stacked_jagged_1d_to_dense",
        "fbgemm.stacked_jagged_2d_to_dense",
    )

    def __init__(self, corrected: bool = True) -> None:
        super().__init__()
        self.corrected = corrected
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> "Kernels":
        if self.corrected:
            self._stack.enter_context(Reference())
        return super().__enter__()

    def __exit__(self, *details: Any) -> None:
        super().__exit__(*details)
        self._stack.close()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        packet = getattr(func, "overloadpacket", func)
        if not isinstance(packet, OpOverloadPacket) or str(packet) not in self._TRANSPARENT:
            return func(*args, **kwargs or {})
        with _disable_current_modes():
            if self.corrected:
                return run_kernel(packet.default, args, kwargs or {})
            return func(*args, **kwargs or {})
