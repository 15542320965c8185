"""Applying a table to real tensors, without tracing."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor
from torch._ops import OpOverload
from torch.utils.weak import WeakTensorKeyDictionary

from decomps.blocks.storage import is_view_copy
from decomps.verify.modes import OpMode
from metas.compat import dispatcher, tracing


class Lowered(OpMode):
    """Run each op through its entry, as a tracer would, and note the ops that are left."""

    def __init__(self, table: Mapping[Any, Callable[..., Any]]) -> None:
        super().__init__()
        self.table = table
        self.executed: set[OpOverload] = set()
        self._scopes: list[Any] = []
        self._views = WeakTensorKeyDictionary()

    def __enter__(self) -> "Lowered":
        self._scopes.append(tracing.using_table(self.table))
        self._scopes[-1].__enter__()
        return super().__enter__()

    def __exit__(self, *details: Any) -> None:
        super().__exit__(*details)
        self._scopes.pop().__exit__(*details)

    def run_op(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        result = self._lower(op, args, kwargs)
        # A tracer takes writes out first. Here, a write to a view's copy is passed on.
        if op.is_view and op in self.table and isinstance(result, Tensor) and is_view_copy(result):
            self._views[result] = op(*args, **kwargs)
        elif op._schema.is_mutable and isinstance(args[0], Tensor) and args[0] in self._views:
            self._views[args[0]].copy_(args[0])
        return result

    def _lower(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        with self:
            result = self.table[op](*args, **kwargs) if op in self.table else NotImplemented
            if result is NotImplemented:
                result = op.decompose(*args, **kwargs)
        if result is NotImplemented:
            self.executed.add(op)
            return dispatcher.redispatch(op, *args, **kwargs)
        return result
