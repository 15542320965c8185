"""Applying a table to real tensors, without tracing."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from metas import _torch


class Lowered(TorchDispatchMode):
    """Run each op through its entry, as a tracer would, and note the ops that are left."""

    def __init__(self, table: Mapping[Any, Callable[..., Any]]) -> None:
        super().__init__()
        self.table = table
        self.executed: set[OpOverload] = set()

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
            with _torch.lazy_views_honoured():
                return func(*args, **kwargs)
        return result
