"""A decomposition in a table, and what it may ask about its backend while it runs."""

import dataclasses
from collections.abc import Callable
from typing import Any

from torch._ops import OpOverload

from decomps.core import context
from decomps.core.diagnostics import Declined, report_decline
from decomps.core.options import Options
from decomps.core.target import refusal, running_dtype
from metas import checks
from metas.compat import tracing
from metas.schemas import bind

Function = Callable[..., Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Origin:
    """Shared by the entries of one table, so it lives as long as the table or any copy of it."""

    namespaces: frozenset[str]
    """Those of the ops that had entries when the table was made."""
    size: int
    """The number of entries that share it."""


@dataclasses.dataclass(frozen=True, eq=False)
class Entry(tracing.OwnEntry):
    """An entry is called like its op, and returns NotImplemented to decline."""

    op: OpOverload
    function: Function
    replaces: str | None = None
    is_builtin: bool = True
    options: Options = dataclasses.field(default_factory=Options)
    origin: Origin | None = None

    def __post_init__(self) -> None:
        # Torch asks a table's entries for their names, as it would ask functions.
        object.__setattr__(self, "__name__", self.op.__name__)

    def __deepcopy__(self, _memo: Any) -> "Entry":
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        callers = context.current().entries
        try:
            if self in callers:
                raise Declined("its decomposition leads back to it")
            with (
                context.using(options=self.options, entries=(*callers, self)),
                checks.errors_naming(self.op),
            ):
                return self.function(*args, **kwargs)
        except Declined as reason:
            report_decline(self.op, reason)
            return NotImplemented


def current_options() -> Options:
    """The options of the table whose entry is running."""
    return context.current().options


def backend_supports(op: OpOverload, /, *args: Any, **kwargs: Any) -> bool:
    """Whether the backend runs this call itself. An entry chooses its formula by that."""
    options = current_options()
    if op in options.kept:
        return True
    if options.target is None or not options.expects(op):
        return options.expects(op) and all(e.op is not op for e in context.current().entries)
    named = bind(op, args, kwargs)
    return not refusal(options.target, op, named) or bool(running_dtype(options.target, op, named))


def decline_if_tracing_real_tensors() -> None:
    """For an entry that reads a size from a tensor."""
    if tracing.is_tracing() and tracing.active_fake_mode() is None:
        raise Declined("a size depends on data, which a trace on real tensors cannot follow")
