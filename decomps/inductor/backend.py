"""The function that `torch.compile(backend="decomps")` calls."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from decomps.core import registry
from decomps.inductor.codegen.compatibility import incompatibility
from metas.registry import CompatibilityWarning


def compile_graph(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`options` holds Inductor's, and `keep`, `lower` and `mode`."""
    others = dict(options or {})
    keep, lower, mode = others.pop("keep", ()), others.pop("lower", ()), others.pop("mode", mode)
    # Inductor's own backend checks the names and types, and expands the mode into options.
    stock = torch._TorchCompileInductorWrapper(mode, others, None)
    if (cause := incompatibility()) is None:
        # These modules import the private parts that have just been checked.
        from decomps.inductor import table
        from decomps.inductor.codegen import compilation

        return compilation.compile_graph(
            graph, example_inputs, table.plan(keep, lower), stock.config
        )
    problem = f"the decomps backend is incompatible with torch {torch.__version__} ({cause})"
    if keep or lower or not all(entry.is_builtin for entry in registry.entries().values()):
        raise RuntimeError(
            f"{problem}, and stock Inductor would ignore `keep`, `lower` and registered entries"
        )
    warnings.warn(
        f"{problem}, so stock Inductor compiles this graph", CompatibilityWarning, stacklevel=2
    )
    return stock(graph, example_inputs)
