"""The function that `torch.compile(backend="decomps")` calls."""

import contextlib
import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from decomps.inductor import fit
from decomps.lowering import tables
from metas.compat import versions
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
    # Inductor's own backend checks the names and types, and spells out the mode.
    stock = torch._TorchCompileInductorWrapper(mode, others, None)
    tables.table(keep, lower)  # a misspelt op is the user's to mend, and no cause to fall back
    is_untested = versions.RELEASE > fit.NEWEST_TESTED
    if (cause := fit.moved_hook()) is None:
        try:
            # These import the private parts, so an import may fail.
            from decomps.inductor import compilation, hooks, table

            plan = table.plan(keep, lower)
            with hooks.backward_at_once() if is_untested else contextlib.nullcontext():
                own = copy.deepcopy(graph) if is_untested else graph  # Inductor rewrites it
                return compilation.compile_with_hooks(own, example_inputs, plan, stock.config)
        except Exception as error:
            if not is_untested:
                raise
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
    text = f"the decomps backend does not fit torch {torch.__version__} ({cause})"
    warnings.warn(
        f"{text}, so stock Inductor compiles this graph", CompatibilityWarning, stacklevel=2
    )
    return stock(graph, example_inputs)
