"""The first call of a compiled graph, which torch watches with a dispatch mode.

Below a mode, a kernel's own lazy conjugations and negations are dropped. So complex `pinv`, or a
custom op that calls `conj`, would be wrong in that one call.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from metas.compat import dispatcher


class _RestoreConjugations(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return dispatcher.redispatch(func, *args, **kwargs or {})


def with_conjugations(compiled: Callable[..., Any]) -> Callable[..., Any]:
    has_run = False

    @functools.wraps(compiled)
    def run(*args: Any) -> Any:
        nonlocal has_run
        if has_run:
            return compiled(*args)
        has_run = True
        with _RestoreConjugations():
            return compiled(*args)

    return run
