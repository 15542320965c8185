"""Finding the entries that are wrong, and only those."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from decomps.verify import entries
from decomps.verify.calls import Call, exact_copy, is_random
from metas.compat import dispatcher


@dataclasses.dataclass(frozen=True)
class Fault:
    call: Call
    problem: str


class Audit(TorchDispatchMode):
    """Checks each op's entry against its kernel, and goes on with the kernel's result.

    The ops that an entry calls are treated alike. So no fault travels: not to the ops downstream,
    nor to an entry that calls a faulty one.
    """

    def __init__(self, table: Mapping[Any, Any]) -> None:
        super().__init__()
        self.table = table
        self.faults: dict[OpOverload, Fault] = {}
        self.random_entries: set[OpOverload] = set()
        self._open: set[OpOverload] = set()

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in self.table and func not in self._open and func not in self.faults:
            self._open.add(func)
            try:
                self._audit(Call(func, args, kwargs))
            finally:
                self._open.remove(func)
        elif func not in self.table:
            with self:  # a composite may reach ops that have entries
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        return dispatcher.redispatch(func, *args, **kwargs)

    def _audit(self, call: Call) -> None:
        assert isinstance(call.op, OpOverload)
        if is_random(call.op) and not dispatcher.is_composite(call.op):
            self.random_entries.add(call.op)
        if problem := entries.fault(call, self.table[call.op], within=self):
            kept = tree_map_only(Tensor, exact_copy, (call.args, call.kwargs))
            self.faults[call.op] = Fault(Call(call.op, *kept), problem)
