"""Listing the ops of lowered graphs in a report."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from torch._ops import OpOverload
from torch.fx import GraphModule

from decomps.checking.report import Leftover, Report
from decomps.checking.running import Phase
from decomps.core import selection
from decomps.core.diagnostics import Declined
from decomps.core.graphs import op_nodes, source_line
from decomps.core.options import Options, is_collective
from decomps.ir.nodes import is_loop


def list_ops(
    graphs: Sequence[tuple[Phase, GraphModule]],
    table: Mapping[Any, Any],
    options: Options,
    declined: Mapping[OpOverload, Declined],
    report: Report,
) -> None:
    calls = collections.defaultdict(list)
    for phase, graph in graphs:
        for op, node in op_nodes(graph):
            calls[phase, op].append(node)
        modules = (each for each in graph.modules() if isinstance(each, GraphModule))
        report.has_loops |= any(is_loop(node) for each in modules for node in each.graph.nodes)
    reasons = selection.why_left((op for _, op in calls), table, options, declined)
    for (phase, op), nodes in sorted(
        calls.items(), key=lambda c: (c[0][0] != "forward", str(c[0][1]))
    ):
        tally = report.collectives if is_collective(op) else report.ops
        tally[op] = tally.get(op, 0) + len(nodes)
        if reason := reasons.get(op):
            source = next(filter(None, map(source_line, nodes)), None)
            report.leftovers.append(Leftover(op, phase, len(nodes), source, reason))
