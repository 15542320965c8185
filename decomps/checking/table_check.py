"""`decomps.check` without a target: a model in eager, beside its graphs from a table."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from decomps.checking import scripts
from decomps.checking.listing import list_ops
from decomps.checking.report import Report
from decomps.checking.running import Compilation, ModelRun, Phase
from decomps.checking.text import first_line
from decomps.core.diagnostics import recording
from decomps.core.graphs import op_nodes
from decomps.core.options import Options
from decomps.core.randomness import is_random, may_draw
from decomps.core.tensors import tensors_in
from decomps.lowering.pipelines import pipeline_with
from decomps.verify import comparison, reference
from decomps.verify.calls import Call
from decomps.verify.comparison import Results
from decomps.verify.entries import Audit
from decomps.verify.layouts import Missing
from decomps.verify.rounding import EAGER, Rounding
from metas.compat.dispatcher import is_composite

Graphs = list[tuple[Phase, GraphModule]]


class _Composites(TorchFunctionMode):
    """Export applies the entries of composite ops, which no dispatch mode gets to see."""

    def __init__(self, audit: Audit) -> None:
        super().__init__()
        self.audit = audit

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_op = isinstance(func, OpOverload) and func in self.audit.table and not is_random(func)
        if is_op and is_composite(func) and not func._schema.is_mutable:
            with _disable_current_modes():
                self.audit.judge(Call(func, args, kwargs or {}))
        return func(*args, **kwargs or {})


@dataclasses.dataclass
class TableCheck:
    model: ModelRun
    options: Options
    table: Mapping[Any, Any]
    dynamic: bool
    report: Report

    def run(self, eager: Results, program: ExportedProgram | None) -> None:
        with recording() as diagnostics:
            candidates, graphs = self._lowered(self.table, program)
        list_ops(graphs, self.table, self.options, diagnostics.declined, self.report)
        on_kernels = Compilation(self.model, {}, dynamic=False)
        audit = self._audit(on_kernels, program)
        if candidates and audit.random_entries:
            note = "Lowered random ops draw other numbers: their distributions were compared, and"
            self.report.notes.append(f"{note} the step ran with their kernels.")
            deterministic = {op: entry for op, entry in self.table.items() if not may_draw(op)}
            candidates, _ = self._lowered(deterministic, program)
        if candidates:
            self._compare(candidates, eager, on_kernels)

    def _lowered(
        self, table: Mapping[Any, Any], program: ExportedProgram | None
    ) -> tuple[list[Results], Graphs]:
        """The results of aot_autograd's graphs; then those of the program that `lower` returns."""
        compilation = Compilation(self.model, table, self.dynamic)
        candidates, graphs = [], compilation.graphs
        try:
            candidates.append(compilation.run())
            if program is not None:
                lowered = pipeline_with(self.options, table).run(program).program
                graphs = [
                    ("forward", lowered.graph_module),
                    *(g for g in graphs if g[0] != "forward"),
                ]
                run = ModelRun(lowered.module(), self.model.args, self.model.kwargs, backward=False)
                outputs = {n: t for n, t in run.in_eager().items() if n.startswith("output")}
                candidates.append({**candidates[0], **outputs})
        except Exception as error:
            self.report.error = first_line(getattr(error, "inner_exception", error))
            candidates = []
        if compilation.graph_break and not self.report.graph_break:
            self.report.graph_break = cause = compilation.graph_break
            note = f"The graph breaks, and what lies between runs in eager: {cause}"
            self.report.notes += [note, compilation.tracer_note]
        return candidates, graphs

    def _audit(self, on_kernels: Compilation, program: ExportedProgram | None) -> Audit:
        audit = Audit(self.table)
        try:
            on_kernels.run(audit)
            if program is not None:
                with _Composites(audit):
                    self.model.run(self.model.model)
        except Exception as error:
            self.report.notes.append(f"Not every entry could be checked: {first_line(error)}")
        for op, fault in sorted(audit.faults.items(), key=lambda item: str(item[0])):
            self.report.faults[op] = f"{fault.call}: {fault.problem}"
            self.report.scripts[op] = scripts.script(fault, self.table[op])
        return audit

    def _compare(self, candidates: list[Results], eager: Results, on_kernels: Compilation) -> None:
        nodes = [pair for _, graph in on_kernels.graphs for pair in op_nodes(graph)]
        values = [node.meta.get("val") for _, node in nodes]
        precision = comparison.coarsest(tensors_in([dict(eager), values]))

        def compare(run: Callable[[Rounding], Results], *others: Results) -> list[dict[str, str]]:
            # Every rank must make as many runs as the others.
            in_lockstep = bool(self.report.collectives)
            return comparison.differences(others, run(EAGER), run, precision, (), in_lockstep)

        in_eager = functools.partial(self.model.as_reference, choices=self.table)
        uncorrected, *found = compare(in_eager, eager, *candidates)
        if any(found) and any(is_random(op) for op, _ in nodes):

            def in_trace(rounding: Rounding) -> Results:
                return on_kernels.run(reference.Reference(rounding, self.table))

            if compare(in_eager, in_trace(EAGER))[0]:
                note = "Tracing changes the random numbers; the unlowered trace stood for eager."
                self.report.notes.append(note)
                lost: dict[str, str] = {
                    name: problem
                    for name, problem in found[0].items()
                    if isinstance(problem, Missing)
                }
                found = [*compare(in_trace, *candidates), lost]
        self.report.differences = {name: text for each in found for name, text in each.items()}
        if uncorrected and not self.report.differences:
            self.report.notes.append(
                "A result is not unique here; the lowered step gives another right one than eager."
                if any(reference.has_ambiguous_result(op) for op, _ in nodes)
                else "An eager kernel has a known fault here; the lowered result is right."
            )
