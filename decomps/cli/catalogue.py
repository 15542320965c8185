"""What is known about each op: for the command line, and for the list in the docs."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._decomp import core_aten_decompositions
from torch._ops import OpOverload

from decomps.core import registry
from decomps.core.options import is_core
from decomps.inductor import policy
from decomps.lowering import tables
from metas import registry as meta_registry
from metas import schemas
from metas.compat import dispatcher, registration


def _source(function: Callable[..., Any] | None) -> str | None:
    code = getattr(registry.source_function(function), "__code__", None) if function else None
    return code and f"{code.co_filename}:{code.co_firstlineno}"


def _stock(op: OpOverload, stock: Mapping[Any, Any]) -> str:
    if dispatcher.is_composite(op):
        return "composite"
    return "entry" if op in stock else "core" if is_core(op) else "none"


def _ours(op: OpOverload, stock: Mapping[Any, Any]) -> str:
    if op not in registry.entries():
        return "none" if _stock(op, stock) == "none" else "as torch"
    if op in stock:
        return "replaced"
    return "with lower=" if is_core(op) else "added"


def _meta_owner(op: OpOverload) -> str:
    if meta_registry.meta_record(op):
        return "metas"
    is_served = registration.has_meta(op) or dispatcher.has_kernel(op, "CompositeExplicitAutograd")
    return "torch" if is_served or dispatcher.is_composite(op) else "none"


def coverage(everything: bool = False) -> list[dict[str, str]]:
    """A row for each op that we have something for, or for every functional op."""
    ops = set(registry.entries()) | {
        op for op, kind in meta_registry.records if kind in ("meta", "amendment")
    }
    if everything:
        namespaces = {library.namespace for library in meta_registry.libraries}
        names = (n for n in dispatcher.op_names() if n.partition("::")[0] in namespaces)
        known = (schemas.overloads(n if "." in n else f"{n}.default")[0] for n in names)
        ops |= {op for op in known if not op._schema.is_mutable}
    stock = core_aten_decompositions()
    return [
        {
            "op": str(op),
            "stock": _stock(op, stock),
            "decomps": _ours(op, stock),
            "meta": _meta_owner(op),
        }
        for op in sorted(ops, key=str)
    ]


def _decomposition(op: OpOverload, table: Mapping[Any, Any]) -> dict[str, str | None]:
    if entry := registry.entries().get(op):
        if entry.replaces:
            why = f"torch's: {entry.replaces}"
        elif is_core(op):
            why = "the op is core, so this applies with lower= or supported="
        else:
            why = "torch's Core ATen table does not lower it"
        formula = inspect.getdoc(registry.source_function(entry.function))
        return {"by": "decomps", "why": why, "formula": formula, "source": _source(entry.function)}
    if dispatcher.is_composite(op):
        return {"by": "torch", "why": "a composite of other ops", "source": None}
    if op in table:
        return {"by": "torch", "why": "its Core ATen table has it", "source": _source(table[op])}
    why = "the op is core" if is_core(op) else "the kernel runs"
    return {"by": "none", "why": why, "source": None}


def _meta(op: OpOverload) -> dict[str, str | None]:
    if record := meta_registry.meta_record(op):
        why = f"replaces one: {record.replaces}" if record.replaces else "torch has none"
        return {"by": "metas", "why": why, "source": _source(record.function)}
    function = registration.python_meta(op) or registration.torch_decomposition(op)
    return {"by": _meta_owner(op), "why": None, "source": _source(function)}


def _inductor_policy(op: OpOverload) -> list[dict[str, Any]]:
    rows = policy.rows_for(op)
    return [{"choice": row.choice, **dataclasses.asdict(row)} for row in rows]


def explain(op: OpOverload) -> dict[str, Any]:
    from decomps.cli.examples import example_graph

    table = tables.table(lower=[op] if op in registry.entries() else [])
    return {
        "op": str(op),
        "schema": str(op._schema),
        "core": torch.Tag.core in op.tags,
        "decomposition": _decomposition(op, table),
        "meta": _meta(op),
        "inductor_policy": _inductor_policy(op),
        "graph": example_graph(op, table) if op in table else None,
    }
