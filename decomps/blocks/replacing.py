"""Blocks that a front end may spell in its own way, for as long as it runs an entry."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
Replacements = Mapping[Callable[..., Any], Callable[..., Any]]

_active: contextvars.ContextVar[Replacements | None] = contextvars.ContextVar(
    "replacements", default=None
)


def replaceable(block: Callable[P, R]) -> Callable[P, R]:
    """A replacement takes the block's arguments, and returns NotImplemented to pass them on."""

    @functools.wraps(block)
    def choose(*args: P.args, **kwargs: P.kwargs) -> R:
        replacement = (_active.get() or {}).get(choose)
        result = replacement(*args, **kwargs) if replacement else NotImplemented
        return block(*args, **kwargs) if result is NotImplemented else result

    return choose


@contextlib.contextmanager
def replacing(replacements: Replacements) -> Iterator[None]:
    token = _active.set(replacements)
    try:
        yield
    finally:
        _active.reset(token)
