"""A decomposition as it stands in a table, and what it may ask while it runs."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from torch._ops import OpOverload

from decomps.core.request import Request
from decomps.core.target import refusal, running_dtype
from metas import checks
from metas.compat import tracing
from metas.schemas import bind

Function = Callable[..., Any]
Reasons = dict[OpOverload, str]


class Declined(Exception):
    """Raise this in a decomposition, before it emits any op, to let the kernel run instead."""


@dataclasses.dataclass(frozen=True, eq=False)
class Entry(tracing.OwnEntry):
    """Is called like its op, and returns NotImplemented to decline."""

    op: OpOverload
    function: Function
    replaces: str | None = None
    is_builtin: bool = True
    request: Request = dataclasses.field(default_factory=Request)

    def __post_init__(self) -> None:
        # Torch asks a table's entries for their names, as it would ask functions.
        object.__setattr__(self, "__name__", self.op.__name__)

    def __deepcopy__(self, _memo: Any) -> "Entry":
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        callers = _running.get()
        token = _running.set((*callers, self))
        try:
            if self in callers:
                raise Declined("its decomposition leads back to it")
            with checks.errors_naming(self.op):
                return self.function(*args, **kwargs)
        except Declined as reason:
            for log in _decline_logs.get():
                log[self.op] = str(reason)
            return NotImplemented
        finally:
            _running.reset(token)


_running = contextvars.ContextVar[tuple[Entry, ...]]("running", default=())
_decline_logs = contextvars.ContextVar[tuple[Reasons, ...]]("decline_logs", default=())


@contextlib.contextmanager
def recording_declines() -> Iterator[Reasons]:
    """Collect the reason of every op that is declined within the block."""
    log: Reasons = {}
    token = _decline_logs.set((*_decline_logs.get(), log))
    try:
        yield log
    finally:
        _decline_logs.reset(token)


def current_request() -> Request:
    """What the table was asked for whose entry is running."""
    running = _running.get()
    return running[-1].request if running else Request()


def stays(op: OpOverload, /, *args: Any, **kwargs: Any) -> bool:
    """Whether the backend runs this call itself. An entry chooses its way by that."""
    request = current_request()
    if op in request.kept:
        return True
    if request.target is None or not request.expects(op):
        return request.expects(op) and all(entry.op is not op for entry in _running.get())
    named = bind(op, args, kwargs)
    return not refusal(request.target, op, named) or bool(running_dtype(request.target, op, named))


def decline_if_tracing_real_tensors() -> None:
    """For an entry that reads a size from a tensor."""
    if tracing.is_tracing() and tracing.active_fake_mode() is None:
        raise Declined("a size depends on data, which a trace on real tensors cannot follow")
