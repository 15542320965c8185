"""From the records and a target to a table, and back."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from torch._decomp import core_aten_decompositions
from torch._ops import OpOverload

from decomps.core import registry
from decomps.core.entry import Entry, Function, Reasons
from decomps.core.target import Target, is_core
from metas import schemas
from metas.schemas import Ops

Table: TypeAlias = dict[Any, Function]


def _resolve(ops: Ops) -> frozenset[OpOverload]:
    return frozenset(op for name in schemas.each(ops) for op in schemas.overloads(name))


def parse_target(keep: Ops, lower: Ops, supported: Ops | None, unroll: int | None) -> Target:
    """From ops as users spell them. Each of `lower` must have a decomposition."""
    ours, stock = registry.entries(), core_aten_decompositions()
    listed = None if supported is None else _resolve(supported)
    target = Target(_resolve(keep), supported=listed, unroll=unroll)
    lowered: set[OpOverload] = set()
    for name in schemas.each(lower):
        available = [op for op in schemas.overloads(name) if op in ours or op in stock]
        if not available:
            hint = schemas.suggestion(str(name), (str(op) for op in ours if is_core(op)))
            raise ValueError(f"cannot lower {name}: it has no decomposition{hint}")
        if target.kept.issuperset(available):
            raise ValueError(f"{name} is named in both keep and lower")
        lowered.update(available)
    return dataclasses.replace(target, lower=frozenset(lowered))


def table_for(target: Target) -> Table:
    """Torch's Core ATen table, with our entries added and laid over it."""
    table: Table = dict(core_aten_decompositions().items())
    for op, entry in registry.entries().items():
        if op in table or not is_core(op) or op in target.lower or target.supported is not None:
            table[op] = dataclasses.replace(entry, target=target)
    for op in target.kept:
        table.pop(op, None)
    return table


def target_of(table: Mapping[Any, Any]) -> Target:
    """What `table` was asked for. If it mixes several tables, the one that gave most entries."""
    counts = collections.Counter(e.target for e in table.values() if isinstance(e, Entry))
    return counts.most_common(1)[0][0] if counts else Target()


def why_left(ops: Iterable[OpOverload], table: Mapping[Any, Any], declined: Reasons) -> Reasons:
    """Why each of `ops` is in a lowered graph, but for those that belong there."""
    target = target_of(table)

    def reason(op: OpOverload) -> str:
        if op in table:
            return f"declined: {declined.get(op, 'no reason given')}"
        return "kept" if op in target.kept else "no entry"

    return {op: reason(op) for op in sorted(set(ops), key=str) if not target.expects(op)}
