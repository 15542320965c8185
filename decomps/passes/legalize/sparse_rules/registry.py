"""The rules for sparse tensors, by the names of their ops."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch import Tensor

from decomps.blocks.sparse import Sparse
from decomps.core.diagnostics import Declined
from metas import checks

F = TypeVar("F", bound=Callable[..., Any])
Operand = Sparse | Tensor

RULES: dict[str, Callable[..., Any]] = {}
CONSTRUCTORS: set[str] = set()
"""The ops that make a sparse tensor from dense ones."""
NEEDS_MERGED: set[str] = set()
"""The ops that need a coalesced tensor's entries merged. Later ops reuse the merged entries."""


def rule(*names: str, makes: bool = False) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        RULES.update(dict.fromkeys(names, function))
        CONSTRUCTORS.update(names if makes else ())
        return function

    return decorate


def apply_rule(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if name not in RULES or kwargs.get("out") is not None:
        raise Declined(f"`{name}` of a sparse tensor is not served")
    with checks.errors_naming(name):
        return RULES[name](*args, **kwargs)
