"""Tracking which tensors a traced step reads and writes."""

from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from decomps.core.tensors import tensors_in
from decomps.training.errors import TrainingError
from metas.compat import dispatcher
from metas.schemas import bind


def _written_by(op: OpOverload, args: Any, kwargs: Any) -> list[Tensor]:
    # The batch norms update their running statistics without saying so in their schemas.
    is_norm = "batch_norm" in op._opname and "backward" not in op._opname
    if not (op._schema.is_mutable or is_norm):
        return []
    named = bind(op, args, kwargs)
    is_updating = is_norm and named.get("training", "no_" not in op._opname)
    names = [
        a.name
        for a in op._schema.arguments
        if (is_updating if is_norm and a.name.startswith("running_") else a.is_write)
    ]
    return list(tensors_in([named[name] for name in names]))


class MutationTracker(TorchDispatchMode):
    """The state and the inputs are fake in a trace, so any real tensor comes from elsewhere."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._written: set[Any] = set()
        self._views_of_real: set[Any] = set()
        self._gradients_of_real: dict[Tensor, Tensor | None] = {}

    def has_written(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self._written

    def has_read(self, real: Tensor) -> bool:
        return real in self._gradients_of_real

    def restore_gradients(self) -> None:
        for tensor, gradient in self._gradients_of_real.items():
            if tensor.is_leaf and tensor.requires_grad:
                tensor.grad = gradient

    def _note_real(self, tensor: Tensor) -> None:
        if not self.has_read(tensor):
            is_trained = tensor.is_leaf and tensor.requires_grad
            self._gradients_of_real[tensor] = tensor.grad if is_trained else None
            if is_trained:
                tensor.grad = None  # else the backward pass would add to it

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "profiler":
            with _disable_current_modes():
                return func(*args, **kwargs)
        if not isinstance(func, OpOverload) or func is torch.ops.aten.lift_fresh.default:
            return func(*args, **kwargs)
        real = [t for t in tensors_in((args, kwargs)) if not isinstance(t, FakeTensor)]
        with dispatcher.without_function_modes():
            for tensor in real:
                self._note_real(tensor)
        for tensor in _written_by(func, args, kwargs):
            if self.has_read(tensor) or tensor.untyped_storage() in self._views_of_real:
                what = f"a tensor of the shape {list(tensor.shape)} that is not the model's"
                raise TrainingError(f"{func} writes to {what}: make it a buffer of the model")
            self._written.add(tensor.untyped_storage())
        result = func(*args, **kwargs)
        if real and func.is_view:
            self._views_of_real.update(t.untyped_storage() for t in tensors_in(result))
        return result
