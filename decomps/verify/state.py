"""Recording what a run of a model writes, so that it can be undone."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch._ops import OpOverload
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import _disable_current_modes

from decomps.core.snapshots import restore, snapshot_of
from decomps.core.tensors import tensors_in
from decomps.verify.modes import OpMode
from metas import schemas
from metas.compat import dispatcher


def _storage(tensor: Tensor) -> StorageWeakRef | None:
    is_plain = tensor.layout == torch.strided and type(tensor) in (Tensor, nn.Parameter)
    return StorageWeakRef(tensor.untyped_storage()) if is_plain else None


class WriteLog(OpMode):
    """Notes the modules that a run calls and the older tensors that it writes to.

    This finds the state of a function that closes over a model, as well as that of a module.
    """

    def __init__(self) -> None:
        super().__init__()
        self._fresh: set[StorageWeakRef] = set()
        self._modules: dict[nn.Module, dict[str, Any]] = {}
        self._writes: dict[Any, tuple[Tensor, Tensor, int]] = {}

    @property
    def written(self) -> list[Tensor]:
        return [tensor for tensor, _, _ in self._writes.values()]

    def note_fresh(self, tensors: Iterable[Tensor]) -> None:
        self._fresh.update(filter(None, map(_storage, tensors)))

    def note_module(self, root: nn.Module, _inputs: Any = None) -> None:
        if root not in self._modules:
            for module in root.modules():
                self._modules.setdefault(module, snapshot_of(vars(module)))
            for buffer in root.buffers():
                if _storage(buffer) is None:  # writes to a DTensor, say, cannot be told by storage
                    self._keep(id(buffer), buffer)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with nn.modules.module.register_module_forward_pre_hook(self.note_module), self:
            yield

    def run_op(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        # The batch norms update their running statistics without saying so in their schemas.
        if op._schema.is_mutable or "batch_norm" in op._opname:
            named = schemas.bind(op, args, kwargs)
            for a in op._schema.arguments:
                if a.is_write or a.name.startswith("running_"):
                    for tensor in tensors_in(named[a.name]):
                        self._note_write(tensor)
        result = dispatcher.redispatch(op, *args, **kwargs)
        if op._opname == "lift_fresh" or not any(r.alias_info for r in op._schema.returns):
            self.note_fresh(tensors_in(result))
        return result

    def _note_write(self, tensor: Tensor) -> None:
        storage = _storage(tensor)
        if storage is not None and storage not in self._fresh:
            self._keep((storage, tensor.storage_offset(), tensor.shape, tensor.stride()), tensor)

    def _keep(self, key: Any, tensor: Tensor) -> None:
        if key not in self._writes:
            self._writes[key] = (tensor, tensor.detach().clone(), tensor._version)

    def restore(self) -> None:
        with torch.no_grad(), _disable_current_modes():
            for tensor, values, version in reversed(self._writes.values()):
                tensor.copy_(values)
                # A backward pass that the user has pending must not take this for a change.
                dispatcher.set_version_counter(tensor, version)
        for module, attributes in self._modules.items():
            restore(vars(module), attributes)
