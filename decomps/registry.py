"""The records of every decomposition, and the decorators that make them."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import importlib
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from decomps import wheel
from decomps.blocks.layout import conform
from decomps.blocks.precision import widen_all
from metas import _names, _torch, checks, fbgemm
from metas._names import Ops
from metas.outputs import describe

F = TypeVar("F", bound=Callable[..., Any])


class Declined(Exception):
    """Raise this in a decomposition, before it emits any op, to let the kernel run instead."""


_open_entries: contextvars.ContextVar[tuple[Entry, ...]] = contextvars.ContextVar(
    "open", default=()
)
_decline_logs: contextvars.ContextVar[tuple[dict[OpOverload, str], ...]] = contextvars.ContextVar(
    "decline_logs", default=()
)


@contextlib.contextmanager
def recording_declines() -> Iterator[dict[OpOverload, str]]:
    """Collect the reason of every op that is declined within the block."""
    log: dict[OpOverload, str] = {}
    token = _decline_logs.set((*_decline_logs.get(), log))
    try:
        yield log
    finally:
        _decline_logs.reset(token)


def unroll_limit() -> int | None:
    """The `unroll` of the table whose entry is running."""
    running = _open_entries.get()
    return running[-1].unroll if running else None


def decline_real_trace() -> None:
    """For an entry that reads a size from a tensor."""
    if _torch.is_tracing() and _torch.active_fake_mode() is None:
        raise Declined("a size depends on data, which a trace on real tensors cannot follow")


@dataclasses.dataclass(frozen=True, eq=False)
class Entry:
    """A decomposition as it stands in a table: called like its op, or returns NotImplemented."""

    op: OpOverload
    function: Callable[..., Any]
    replaces: str | None = None
    is_formula: bool = False
    widens: bool = False
    dtypes: Collection[torch.dtype] | None = None
    is_builtin: bool = True
    unroll: int | None = None

    def __post_init__(self) -> None:
        # Torch asks a table's entries for their names, as it would ask functions.
        object.__setattr__(self, "__name__", self.op.__name__)

    def compute(self, *args: Any, **kwargs: Any) -> Any:
        with checks.speaking_for(self.op):
            if not self.is_formula:
                return self.function(*args, **kwargs)
            tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
            if any(t.layout != torch.strided or t.is_nested or t.is_quantized for t in tensors):
                raise Declined("only dense tensors have a Core ATen form")
            if self.dtypes and tensors and tensors[0].dtype not in self.dtypes:
                raise Declined(f"there is no decomposition for {tensors[0].dtype}")
            if any(isinstance(value, torch.Generator) for value in (*args, *kwargs.values())):
                raise Declined("Core ATen's random ops take no generator")
            expected, depends_on_data = describe(self.op, args, kwargs)
            if depends_on_data:
                decline_real_trace()
            if isinstance(expected, torch.Tensor) and expected.layout != torch.strided:
                raise Declined("a sparse result has no Core ATen form")
            if self.widens:
                args, kwargs = widen_all((args, kwargs))
            with _torch.symbolic_kernels():
                return conform(self.function(*args, **kwargs), expected, tensors)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        callers = _open_entries.get()
        token = _open_entries.set((*callers, self))
        try:
            if self in callers:
                raise Declined("its decomposition leads back to it")
            return self.compute(*args, **kwargs)
        except Declined as reason:
            for log in _decline_logs.get():
                log[self.op] = str(reason)
            return NotImplemented
        finally:
            _open_entries.reset(token)


_entries: dict[OpOverload, Entry] = {}
skipped: dict[str, str] = {}
"""Built-in decompositions that do not fit this torch, with the reason."""
on_register: list[Callable[[], None]] = []


def entries() -> dict[OpOverload, Entry]:
    """Every record. The families load on first use, to keep `import decomps` quick."""
    importlib.import_module("decomps.aten")
    if wheel.load() or (fbgemm.is_defined() and not wheel.is_installed()):
        importlib.import_module("decomps.fbgemm")
    return _entries


def announce() -> None:
    for listener in on_register:
        listener()


def register(op: Ops, *, replaces: str | None = None) -> Callable[[F], F]:
    """Decorator: make a function the decomposition of `op` in every table made from now on.

    It takes the op's arguments, must be functional, and may raise `Declined`. To take the place
    of an entry that is registered already, give the reason with `replaces`.
    """
    known = entries()
    targets = [o for name in _names.each(op) for o in _names.functional_overloads(name)]

    def decorate(function: F) -> F:
        for target in targets:
            _validate(target, function, may_replace=replaces is not None)
        known.update({op: Entry(op, function, replaces, is_builtin=False) for op in targets})
        announce()
        return function

    return decorate


def _validate(op: OpOverload, function: Callable[..., Any], may_replace: bool = False) -> None:
    if op in _entries and not may_replace:
        raise ValueError(
            f"{op} has a decomposition already, in {_entries[op].function.__module__}; "
            "to take its place, give the reason with replaces="
        )
    if op._schema.is_mutable:
        name = op._schema.name.replace("::", ".")
        names = (n.split(".")[0].replace("::", ".") for n in _torch.op_names())
        others = {other for other in names if not other.endswith("_")} - {name}
        raise ValueError(
            f"{op} writes to an argument, and a decomposition must be functional"
            + _names.suggestion(name, others)
        )
    _names.check_signature(op, function)


def _builtin(
    is_formula: bool,
    *names: str,
    replaces: str | None = None,
    widen: bool = True,
    dtypes: Collection[torch.dtype] | None = None,
) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for name in names:
            try:
                for op in _names.functional_overloads(name):
                    _validate(op, function)
                    _entries[op] = Entry(
                        op, function, replaces, is_formula, is_formula and widen, dtypes
                    )
            except (ValueError, TypeError) as error:
                skipped[name] = str(error)
        return function

    return decorate


formula = functools.partial(_builtin, True)
"""Register a built-in decomposition that holds only the mathematics.

The op's meta checks the arguments first, and the results get the dtypes and strides that it
gives. 16-bit tensors arrive in float32, unless `widen=False`. `replaces` says what is wrong with
torch's own entry. A first tensor that has none of `dtypes` is declined.
"""

rewrite = functools.partial(_builtin, False)
"""Register a built-in decomposition that is called as it is: a view, or another spelling."""
