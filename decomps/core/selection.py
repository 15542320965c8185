"""From the records and a request to a table, and back."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from torch._decomp import core_aten_decompositions
from torch._ops import OpOverload

from decomps.core import registry
from decomps.core.entry import Entry, Function, Reasons
from decomps.core.request import Request, is_complex_view, is_core
from decomps.core.target import Target
from metas import schemas
from metas.schemas import Ops

Table: TypeAlias = dict[Any, Function]


def _resolve(ops: Ops) -> frozenset[OpOverload]:
    return frozenset(op for name in schemas.each(ops) for op in schemas.overloads(name))


def parse_request(
    keep: Ops, lower: Ops, supported: Ops | None, unroll: int | None, target: Target | None = None
) -> Request:
    """From ops as users spell them. Each of `lower` must have a decomposition."""
    if target is not None and supported is not None:
        raise ValueError("give either supported or target: a target lists its own ops")
    if target is not None and not target.loops and unroll is None:
        unroll = target.unroll
    ours = registry.entries()
    stock = core_aten_decompositions() if schemas.each(lower) else {}
    listed = None if supported is None else _resolve(supported)
    request = Request(_resolve(keep), supported=listed, unroll=unroll, target=target)
    lowered: set[OpOverload] = set()
    for name in schemas.each(lower):
        available = [
            op for op in schemas.overloads(name) if op in ours or op in stock or is_complex_view(op)
        ]
        if not available:
            hint = schemas.suggestion(str(name), (str(op) for op in ours if is_core(op)))
            raise ValueError(f"cannot lower {name}: it has no decomposition{hint}")
        if request.kept.issuperset(available):
            raise ValueError(f"{name} is named in both keep and lower")
        lowered.update(available)
    return dataclasses.replace(request, lower=frozenset(lowered))


def table_for(request: Request) -> Table:
    """Torch's Core ATen table, with our entries added and laid over it."""
    table: Table = dict(core_aten_decompositions().items())
    goes_below_core = request.supported is not None or request.target is not None
    for op, entry in registry.entries().items():
        if op in table or not is_core(op) or op in request.lower or goes_below_core:
            table[op] = dataclasses.replace(entry, request=request)
    for op in request.kept:
        table.pop(op, None)
    return table


def request_of(table: Mapping[Any, Any]) -> Request:
    """What `table` was asked for. If it mixes several tables, the one that gave most entries."""
    counts = collections.Counter(e.request for e in table.values() if isinstance(e, Entry))
    return counts.most_common(1)[0][0] if counts else Request()


def why_left(ops: Iterable[OpOverload], table: Mapping[Any, Any], declined: Reasons) -> Reasons:
    """Why each of `ops` is in a lowered graph, but for those that belong there."""
    request = request_of(table)

    def reason(op: OpOverload) -> str:
        if op in table:
            return f"declined: {declined.get(op, 'no reason given')}"
        return "kept" if op in request.kept else "no entry"

    return {op: reason(op) for op in sorted(set(ops), key=str) if not request.expects(op)}
