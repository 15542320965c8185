"""From the records, `keep=` and `lower=` to a table."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch
from torch._decomp import core_aten_decompositions
from torch._ops import OpOverload

from decomps import registry
from decomps.frontends import aot
from metas import _names, _torch
from metas._names import Ops

Table: TypeAlias = dict[Any, Callable[..., Any]]

# No arithmetic happens in these: run-time checks, graph constants, and the only ways into and out
# of a complex tensor.
_BOOKKEEPING = {
    "aten::_assert_async",
    "aten::_assert_scalar",
    "aten::_assert_tensor_metadata",
    "aten::lift_fresh_copy",
    "aten::sym_constrain_range",
    "aten::sym_constrain_range_for_size",
    "aten::view_as_complex",
    "aten::view_as_real",
}


def is_core(op: OpOverload) -> bool:
    return torch.Tag.core in op.tags or op._schema.name in _BOOKKEEPING


def is_collective(op: OpOverload) -> bool:
    return "c10d" in op.namespace or op.namespace == "_dtensor"


class Selection(dict[Any, Callable[..., Any]]):
    """A table that remembers what was asked of it, so that reports can tell why an op stayed."""

    kept: frozenset[OpOverload] = frozenset()
    lowered: frozenset[OpOverload] = frozenset()
    supported: frozenset[OpOverload] | None = None


def _resolve(ops: Ops) -> frozenset[OpOverload]:
    return frozenset(op for name in _names.each(ops) for op in _names.overloads(name))


def table(
    keep: Ops = (), lower: Ops = (), *, supported: Ops | None = None, unroll: int | None = None
) -> Table:
    """A new decomposition table, for aot_autograd, make_fx and `run_decompositions`.

    It is torch's Core ATen table with our entries added and laid over it. `keep` names ops that
    the backend runs itself; `lower` names Core ATen ops to break down as well. With `supported`,
    those ops stay and every other that has a decomposition is lowered, core or not. With
    `unroll`, no entry emits a loop: static sizes up to it are unrolled, and others are declined.
    """
    aot.watch()
    ours = registry.entries()
    if unroll is not None:
        if isinstance(unroll, bool) or not isinstance(unroll, int):
            raise TypeError(f"unroll must be the largest size to unroll, or None; got {unroll!r}")
        if unroll < 0:
            raise ValueError(f"unroll must not be negative, got {unroll}")
        ours = {op: dataclasses.replace(entry, unroll=unroll) for op, entry in ours.items()}
    result = Selection(core_aten_decompositions().items())
    result.update({op: entry for op, entry in ours.items() if op in result or not is_core(op)})
    result.kept = _resolve(keep)
    if supported is not None:
        result.supported = _resolve(supported)
        result.kept |= result.supported
        result.update(ours)
    for name in _names.each(lower):
        available = [op for op in _names.overloads(name) if op in ours or op in result]
        if not available:
            hint = _names.suggestion(str(name), (str(op) for op in ours if is_core(op)))
            raise ValueError(f"cannot lower {name}: it has no decomposition{hint}")
        if result.kept.issuperset(available):
            raise ValueError(f"{name} is named in both keep and lower")
        result.update({op: ours[op] for op in available if op in ours})
        result.lowered |= set(available)
    for op in result.kept:
        result.pop(op, None)
    return result


def why_left(
    op: OpOverload, table: Mapping[Any, Any], declined: Mapping[OpOverload, str]
) -> str | None:
    """Why `op` is in a lowered graph; None if it belongs there."""
    asked = table if isinstance(table, Selection) else Selection()
    if op._schema.name in _BOOKKEEPING or is_collective(op):
        return None
    if asked.supported is not None and op in asked.supported:
        return None if is_core(op) else "kept"
    if asked.supported is None and is_core(op) and op not in asked.lowered:
        return None
    if op in table:
        return f"declined: {declined.get(op, 'no reason given')}"
    return "kept" if op in asked.kept else "no entry"


_undo_install: _torch.Undo | None = None


def install() -> None:
    """Put our entries into torch's global table, where `get_decompositions` finds them."""
    global _undo_install
    uninstall()
    _undo_install = _torch.add_global_decompositions(registry.entries())


def uninstall() -> None:
    """Put torch's global table back as it was."""
    global _undo_install
    if _undo_install is not None:
        _undo_install()
        _undo_install = None


def _refresh_installed() -> None:
    if _undo_install is not None:
        install()


registry.on_register.append(_refresh_installed)
