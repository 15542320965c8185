"""Blocks that a front end may replace, with `context.using(replacements=...)`."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from decomps.core import context

P = ParamSpec("P")
R = TypeVar("R")
Replacements = Mapping[Callable[..., Any], Callable[..., Any]]


def replaceable(block: Callable[P, R]) -> Callable[P, R]:
    """A replacement takes the block's arguments, and returns NotImplemented to pass them on."""

    @functools.wraps(block)
    def choose(*args: P.args, **kwargs: P.kwargs) -> R:
        replacement = context.current().replacements.get(choose)
        result = replacement(*args, **kwargs) if replacement else NotImplemented
        return block(*args, **kwargs) if result is NotImplemented else result

    return choose
