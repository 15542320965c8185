"""The base of the dispatch modes that watch or change real runs."""

from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from metas.compat.dispatcher import redispatch


class OpMode(TorchDispatchMode):
    """Sees every op, in branches and loops too."""

    supports_higher_order_operators = True

    def run_op(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not isinstance(func, HigherOrderOperator):
            return self.run_op(func, args, kwargs or {})
        if func is torch.ops.higher_order.cond:
            holds, if_so, if_not, operands = args
            with self:
                return (if_so if holds else if_not)(*operands)
        if func is torch.ops.higher_order.while_loop:
            condition, body, state, given = args
            with self:
                while condition(*state, *given):
                    state = body(*state, *given)
            return tuple(state)
        return redispatch(func, *args, **kwargs or {})
