"""Inductor, with our table and our scheduling."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch._inductor import lowering
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch.fx import GraphModule

from decomps.core.graphs import op_nodes
from decomps.inductor import caching, policy, table
from decomps.inductor.codegen import first_call, node_kinds, patches
from decomps.inductor.codegen.lowerings import matmul
from decomps.inductor.codegen.scheduling import Scheduling
from decomps.inductor.unpadding.rewriting import skip_padded_rows
from metas.compat.patching import patched


def _compile_inner(
    plan: table.Plan, tag: str, graph: GraphModule, inputs: Sequence[Any], **kwargs: Any
) -> Any:
    """The backward is compiled later than the forward, so each graph applies the patches anew."""
    present = {op for op, _ in op_nodes(graph)}
    kernels = present & (plan.options.keep | (plan.chosen - lowering.lowerings.keys()))
    overrides = matmul.lowerings(plan.options.keep)
    with (
        caching.keyed_on(tag),
        patches.sizes_from_data(inputs),
        patches.kernel_calls(kernels, overrides),
        patched(node_kinds, DECOMPOSED_OPS=frozenset(map(str, plan.chosen))),
        patched(Scheduling, serial_scatters=policy.serial_scatters()),
        patches.cpu_scheduling(Scheduling),
        patches.quick_strides(),
    ):
        return compile_fx_inner(graph, inputs, **kwargs)


def compile_graph(
    graph: GraphModule, example_inputs: Sequence[Any], plan: table.Plan, config: dict[str, Any]
) -> Callable[..., Any]:
    tag = caching.tag(plan)
    skip_padded_rows(graph, {*plan.options.keep, *table.users_entries()})
    with caching.keyed_on(tag):
        compiled: Any = compile_fx(
            graph,
            example_inputs,
            inner_compile=functools.partial(_compile_inner, plan, tag),
            config_patches=config,
            decompositions=caching.KeyedTable(plan.table, tag),
        )
    return first_call.with_conjugations(compiled)
