"""Applying a table to real tensors, without tracing."""

from collections.abc import Callable, Mapping
from typing import Any

from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from metas.compat import dispatcher, tracing


class Lowered(TorchDispatchMode):
    """Run each op through its entry, as a tracer would, and note the ops that are left."""

    def __init__(self, table: Mapping[Any, Callable[..., Any]]) -> None:
        super().__init__()
        self.table = table
        self.executed: set[OpOverload] = set()
        self._scopes: list[Any] = []

    def __enter__(self) -> "Lowered":
        self._scopes.append(tracing.using_table(self.table))
        self._scopes[-1].__enter__()
        return super().__enter__()

    def __exit__(self, *details: Any) -> None:
        super().__exit__(*details)
        self._scopes.pop().__exit__(*details)

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        with self:
            result = self.table[func](*args, **kwargs) if func in self.table else NotImplemented
            if result is NotImplemented:
                result = func.decompose(*args, **kwargs)
        if result is NotImplemented:
            self.executed.add(func)
            return dispatcher.redispatch(func, *args, **kwargs)
        return result
