"""The records of every decomposition, and the decorators that make them."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import torch
from torch._ops import OpOverload

import metas.registry
from decomps.core.diagnostics import Declined
from decomps.core.entry import Entry, Function
from decomps.core.formula import Formula
from decomps.core.options import is_core
from metas import schemas
from metas.compat import dispatcher
from metas.libraries import OpLibrary
from metas.schemas import Ops

F = TypeVar("F", bound=Function)

_entries: dict[OpOverload, Entry] = {}
_loaded: set[OpLibrary] = set()
on_change: list[Callable[[], None]] = []


def entries() -> dict[OpOverload, Entry]:
    """Every record. The op libraries load on first use, to keep `import decomps` quick."""
    for library in metas.registry.libraries:
        if library not in _loaded and library.load():
            metas.registry.load(library)
            library.import_families("decomps.ops")
            _loaded.add(library)
            _notify_listeners()
    return _entries


def _notify_listeners() -> None:
    for listener in on_change:
        listener()


def source_function(function: Function) -> Function:
    """What the author of an entry or a meta wrote, without the wrappers."""
    while hasattr(function := inspect.unwrap(function), "func"):
        function = function.func
    return function


def register(op: Ops, *, replaces: str | None = None) -> Callable[[F], F]:
    """Decorator: make a function the decomposition of `op` in every table made from now on.

    It takes the op's arguments, must be functional, and may raise `Declined`. To take the place
    of an entry that is registered already, give the reason with `replaces`. Our entries for core
    ops are only defaults, since each backend lowers those in its own way, so they need none.
    """
    known = entries()
    targets = [o for name in schemas.each(op) for o in schemas.functional_overloads(name)]

    def decorate(function: F) -> F:
        for target in targets:
            is_default = is_core(target) and target in known and known[target].is_builtin
            _validate(target, function, may_replace=replaces is not None or is_default)
        known.update({op: Entry(op, function, replaces, is_builtin=False) for op in targets})
        _notify_listeners()
        return function

    return decorate


def _validate(op: OpOverload, function: Function, may_replace: bool = False) -> None:
    if op in _entries and not may_replace:
        module = source_function(_entries[op].function).__module__
        raise ValueError(
            f"{op} has a decomposition already, in {module}; "
            "to take its place, give the reason with replaces="
        )
    if op._schema.is_mutable:
        name = op._schema.name.replace("::", ".")
        names = (n.split(".")[0].replace("::", ".") for n in dispatcher.op_names())
        others = {other for other in names if not other.endswith("_")} - {name}
        raise ValueError(
            f"{op} writes to an argument, and a decomposition must be functional"
            + schemas.suggestion(name, others)
        )
    schemas.check_signature(op, function)


def _decline_incompatible(*_args: Any, **_kwargs: Any) -> None:
    raise Declined("the entry does not fit this torch; see metas.status()")


def decomposition(
    *names: str,
    replaces: str | None = None,
    dtypes: Collection[torch.dtype] | None = None,
    cuda_dtypes: Collection[torch.dtype] = (),
    upcast: bool = True,
    use_meta: bool = True,
    fixed: Mapping[str, Any] | None = None,
) -> Callable[[F], F]:
    """Register a built-in decomposition, which holds only the mathematics.

    The op's meta checks the arguments first, and the results get the dtypes and strides that it
    gives. A first tensor that has none of `dtypes`, nor off the CPU one of `cuda_dtypes`, is
    declined, unless a pointwise op promotes it to one. 0-D tensors on the CPU arrive on the device
    of the others. With `upcast`, 16-bit tensors arrive in float32. Without `use_meta`, none of this
    happens: that is for views and aliases.

    `replaces` says what is wrong with torch's own entry. `fixed` holds keyword arguments of the
    function that are not the op's.
    """

    def decorate(function: F) -> F:
        for op in metas.registry.known_overloads(names, "decomposition"):
            body: Function = functools.partial(function, **fixed) if fixed else function
            try:
                _validate(op, body)
                body = Formula(op, body, dtypes, upcast, cuda_dtypes) if use_meta else body
            except (ValueError, TypeError) as error:
                metas.registry.skip(str(op), "decomposition", str(error))
                # The kernel must run then, and not a faulty entry of torch's.
                body = _decline_incompatible
            _entries.setdefault(op, Entry(op, body, replaces))
        return function

    return decorate
