"""Choosing a table's entries from the registry."""

import collections
import dataclasses
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from torch._decomp import core_aten_decompositions
from torch._ops import OpOverload

from decomps.core import registry
from decomps.core.diagnostics import Declined
from decomps.core.entry import Entry, Function, Origin
from decomps.core.options import Options, is_complex_view, is_core
from decomps.core.target import Target
from metas import schemas
from metas.schemas import Ops

Table: TypeAlias = dict[Any, Function]
KEPT = "kept"
"""The `reason` of a leftover that the user asked to keep."""
live_origins = weakref.WeakSet[Origin]()


def _resolve(ops: Ops) -> frozenset[OpOverload]:
    return frozenset(op for name in schemas.each(ops) for op in schemas.overloads(name))


def parse_options(
    keep: Ops = (),
    lower: Ops = (),
    supported: Ops | None = None,
    unroll: int | None = None,
    target: Target | None = None,
) -> Options:
    """Resolves the ops that a user names. Each op in `lower` must have a decomposition."""
    if target is not None and supported is not None:
        raise ValueError("give either supported or target: a target lists its own ops")
    if target is not None and not target.loops and unroll is None:
        unroll = target.unroll
    own = registry.entries()
    stock = core_aten_decompositions() if schemas.each(lower) else {}
    listed = None if supported is None else _resolve(supported)
    options = Options(_resolve(keep), supported=listed, unroll=unroll, target=target)
    lowered: set[OpOverload] = set()
    for name in schemas.each(lower):
        available = [
            op for op in schemas.overloads(name) if op in own or op in stock or is_complex_view(op)
        ]
        if not available:
            hint = schemas.suggestion(str(name), (str(op) for op in own if is_core(op)))
            raise ValueError(f"cannot lower {name}: it has no decomposition{hint}")
        if options.kept.issuperset(available):
            raise ValueError(f"{name} is named in both keep and lower")
        lowered.update(available)
    return dataclasses.replace(options, lower=frozenset(lowered))


def new_origin(size: int) -> Origin:
    origin = Origin(frozenset(op.namespace for op in registry.entries()), size)
    live_origins.add(origin)
    return origin


def table_for(options: Options) -> Table:
    """Torch's Core ATen table, with our entries added and laid over it."""
    stock: Table = dict(core_aten_decompositions().items())
    goes_below_core = options.supported is not None or options.target is not None
    own = {
        op: entry
        for op, entry in registry.entries().items()
        if op in stock or not is_core(op) or op in options.lower or goes_below_core
    }
    origin = new_origin(len(own))
    own = {op: dataclasses.replace(e, options=options, origin=origin) for op, e in own.items()}
    kept = options.kept
    return {op: entry for op, entry in (stock | own).items() if op not in kept}


def origins_of(table: Mapping[Any, Any]) -> list[Origin]:
    """One for each of our entries in `table`."""
    return [e.origin for e in table.values() if isinstance(e, Entry) and e.origin is not None]


def with_late_entries(table: Mapping[Any, Any]) -> Table:
    """A copy of `table`, with the entries of the op libraries that were imported since.

    A few entries that were picked out of a table are the user's own choice, and get no others.
    """
    counts = collections.Counter(origins_of(table))
    if 2 * counts.total() <= min((origin.size for origin in counts), default=0):
        return dict(table)
    known = {namespace for origin in counts for namespace in origin.namespaces}
    late = {op: e for op, e in registry.entries().items() if op.namespace not in known}
    options = options_of(table) if late else Options()
    return {
        op: dataclasses.replace(entry, options=options)
        for op, entry in late.items()
        if entry.is_builtin and op not in options.kept
    } | dict(table)


def options_of(table: Mapping[Any, Any]) -> Options:
    """The options of a user's table, which may be a copy, or a mix of several tables."""
    return Options.merged(entry.options for entry in table.values() if isinstance(entry, Entry))


def why_left(
    ops: Iterable[OpOverload],
    table: Mapping[Any, Any],
    options: Options,
    declined: Mapping[OpOverload, Declined],
) -> dict[OpOverload, str]:
    """Why each of `ops` is in a lowered graph, but for those that belong there."""

    def reason(op: OpOverload) -> str:
        if op in table:
            return f"declined: {declined.get(op, 'no reason given')}"
        return KEPT if op in options.kept else "no entry"

    return {op: reason(op) for op in sorted(set(ops), key=str) if not options.expects(op)}
