"""The state of the lowering in progress. Torch calls an entry with the op's arguments alone."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from decomps.core.options import Options

if TYPE_CHECKING:
    from decomps.core.diagnostics import Diagnostics
    from decomps.core.entry import Entry


class Context(NamedTuple):
    options: Options = Options()
    """Those of the innermost entry that is running."""
    entries: "tuple[Entry, ...]" = ()
    """The entries that are running, outermost first."""
    repairing: tuple[Any, ...] = ()
    """The ops whose repairs are running."""
    recorders: "tuple[Diagnostics, ...]" = ()
    """Each of these is told of every decline and every loss."""
    replacements: Mapping[Callable[..., Any], Callable[..., Any]] = MappingProxyType({})
    """A front end's own versions of `replaceable` blocks."""
    reads_bases_only: bool = False
    """No `as_strided` of the graph reads through a view, so a view may be lowered to a copy."""
    may_train: bool = True
    """False if the graph is known to have no backward pass of attention."""
    infers_outputs: bool = False
    """Only shapes are wanted. Under export, fake tensors ask the table about composite ops."""


_current = contextvars.ContextVar("context", default=Context())  # noqa: B039
current = _current.get


@contextlib.contextmanager
def using(**changes: Any) -> Iterator[None]:
    """A block in which these fields of the context have other values."""
    token = _current.set(current()._replace(**changes))
    try:
        yield
    finally:
        _current.reset(token)
