"""Inductor, with our table and our scheduling."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._inductor import lowering
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch.fx import GraphModule

from decomps.core.graphs import op_nodes
from decomps.inductor import caching, hooks, matmul, nodes, policy, rows, table
from decomps.inductor.repeated_checks import drop_repeated_checks
from decomps.inductor.scheduling import Scheduling
from decomps.inductor.unpadding.rewriting import skip_padded_rows
from metas.compat.patching import patched

aten = torch.ops.aten


def _compile_graph(
    plan: table.Plan, tag: str, graph: GraphModule, inputs: Sequence[Any], **kwargs: Any
) -> Any:
    """The backward is compiled later than the forward, so the hooks are set for each graph."""
    present = {op for op, _ in op_nodes(graph)}
    kernels = present & (plan.options.keep | (plan.chosen - lowering.lowerings.keys()))
    with (
        caching.keyed_on(tag),
        hooks.sizes_from_data(inputs),
        hooks.kernel_calls(kernels, matmul.lowerings(plan.options.keep)),
        patched(nodes, OURS=frozenset(map(str, plan.chosen))),
        patched(Scheduling, scatters_alone=policy.scatters_alone()),
        hooks.cpu_scheduling(Scheduling),
        hooks.quick_strides(),
    ):
        return compile_fx_inner(graph, inputs, **kwargs)


def compile_with_hooks(
    graph: GraphModule, example_inputs: Sequence[Any], plan: table.Plan, patches: dict[str, Any]
) -> Callable[..., Any]:
    tag = caching.tag(plan)
    skip_padded_rows(graph, {*plan.options.keep, *table.users_entries()})
    with (
        caching.keyed_on(tag),
        hooks.fusing(recomputable=[rows.TAKE], fusible=[rows.COMBINE, aten._assert_async.msg]),
        hooks.after_partitioning(drop_repeated_checks),
    ):
        return compile_fx(  # type: ignore[return-value]
            graph,
            example_inputs,
            inner_compile=functools.partial(_compile_graph, plan, tag),
            config_patches=patches,
            decompositions=caching.KeyedTable(plan.table, tag),
        )
