"""Tables for aot_autograd and make_fx, and our entries in torch's global table."""

import dataclasses
import functools
import gc
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from torch.fx import GraphModule

import metas.registry
from decomps.core import registry, selection
from decomps.core.entry import Entry, Function
from decomps.core.options import Options
from decomps.lowering import legalization
from decomps.lowering.targets import TargetLike, find_target
from decomps.passes.legalize import scalar_ops
from metas.compat import aot, dispatcher, importing, registration, tracing
from metas.compat.patching import Undo, chain_undos
from metas.schemas import Ops

_lock = threading.RLock()
_undos: dict[str, Undo] = {}
_patches: dict[str, Undo] = {}
_finalizers: list["weakref.finalize[Any, Any]"] = []
"""After `uninstall`: one for each table that is still in use."""


def table(
    keep: Ops = (),
    lower: Ops = (),
    *,
    supported: Ops | None = None,
    unroll: int | None = None,
    target: TargetLike | None = None,
) -> selection.Table:
    """A new decomposition table, for aot_autograd, make_fx and `run_decompositions`.

    It is torch's Core ATen table with our entries added and laid over it. `keep` names ops that
    the backend runs itself; `lower` names Core ATen ops to break down as well. With `supported`,
    those ops stay and every other that has a decomposition is lowered, core or not. With
    `unroll`, no entry emits a loop: static sizes up to it are unrolled, and others are declined.
    With `target`, each call stays if that backend runs it, and is lowered if not.
    """
    backend = None if target is None else find_target(target)
    return table_with(selection.parse_options(keep, lower, supported, unroll, backend))


def table_with(options: Options) -> selection.Table:
    apply_patches()
    entries = selection.table_for(options)
    entries |= {
        op: _in_autocast(op, entry)
        for op, entry in entries.items()
        if dispatcher.autocasts_inner_ops(op) and not getattr(entry, "is_builtin", False)
    }
    return entries if options.target is None else legalization.legalizing(entries, options)


def _in_autocast(op: Any, entry: Function) -> Function:
    """Export breaks composites down below autocast, where eager does so above it."""

    @functools.wraps(entry)
    def decompose(*args: Any, **kwargs: Any) -> Any:
        with dispatcher.restored_autocast(op):
            return entry(*args, **kwargs)

    return decompose


def _after_scalar_pass(graph: GraphModule) -> None:
    if isinstance(tracing.active_table().get(scalar_ops.CONVERT), Entry):
        scalar_ops.use_core_ops(graph)


def _find_late_entry(table: Mapping[Any, Any], op: Any) -> Function | None:
    if not metas.registry.is_installed() and selection.origins_of(table):
        raise RuntimeError(
            "a table of decomps needs the derivatives and composites that metas.uninstall() "
            "has taken out; call metas.install() first"
        )
    is_candidate = op not in table and any(
        library.provider and library.namespace == getattr(op, "namespace", None)
        for library in metas.registry.libraries
    )
    return selection.with_late_entries(table).get(op) if is_candidate else None


def apply_patches() -> None:
    with _lock:
        while _finalizers:
            _finalizers.pop().detach()
        for patch in aot.patches(_after_scalar_pass, _find_late_entry):
            try:
                if patch.name not in _patches:
                    _patches[patch.name] = patch.apply()
            except (ImportError, AttributeError) as error:
                name = f"{patch.owner}.{patch.name}"
                metas.registry.skip(name, "patch", f"{error}, so {patch.reason}")


def _remove_patches_if_unused() -> None:
    with _lock:
        if not any(finalizer.alive for finalizer in _finalizers):
            chain_undos(*_patches.values())()
            _patches.clear()


def install() -> None:
    """Put our entries into torch's global table, where `get_decompositions` finds them."""
    origin = selection.new_origin(len(registry.entries()))
    entries = {op: dataclasses.replace(e, origin=origin) for op, e in registry.entries().items()}
    with _lock:
        _undos.pop("global table", lambda: None)()
        _undos["global table"] = registration.add_global_decompositions(entries)
        apply_patches()
        for library in metas.registry.libraries:
            if library.waits_for_provider and (provider := str(library.provider)) not in _undos:
                _undos[provider] = importing.after_import(provider, _refresh_global_table)


def uninstall() -> None:
    """Put torch's global table back as it was, and take out the patches that `table` applies.

    A table would be wrong without those patches, so they stay until the last table is gone.
    """
    with _lock:
        chain_undos(*_undos.values())()
        _undos.clear()
        if selection.live_origins:
            gc.collect()  # a finished trace leaves its table in reference cycles
        _finalizers.extend(
            weakref.finalize(origin, _remove_patches_if_unused) for origin in selection.live_origins
        )
        _remove_patches_if_unused()


def _refresh_global_table() -> None:
    with _lock:
        if "global table" in _undos:
            install()


registry.on_change.append(_refresh_global_table)
