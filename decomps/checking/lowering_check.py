"""Lowering a program, comparing it with the original in torch, and then on its runtime."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor
from torch.export import ExportedProgram
from torch.utils._pytree import tree_map_only

from decomps.checking.on_runtime import RuntimeCheck, output_differences, outputs_of
from decomps.checking.report import Report
from decomps.checking.running import ModelRun
from decomps.core.diagnostics import Loss, recording
from decomps.core.graphs import op_nodes
from decomps.core.options import Options
from decomps.core.target import Target
from decomps.core.tensors import as_pairs
from decomps.ir import signatures
from decomps.ir.nodes import is_loop
from decomps.lowering.pipelines import pipeline_with
from decomps.passes.legalize import assertions
from decomps.passes.legalize.dtypes import substitutes_for
from decomps.passes.pipeline import PipelineResult
from decomps.runtimes.execution import Compiler
from decomps.verify.comparison import Results
from decomps.verify.rounding import EAGER, Rounding

Stage = Callable[[str], contextlib.AbstractContextManager[Any]]
"""Shows the progress of a block, under a title."""


@contextlib.contextmanager
def reporting_on(target: Target | None, report: Report) -> Iterator[None]:
    """Name the target in the report, with its caveats and those of the block's runs on it."""
    if target is not None:
        report.target = target.name
        report.notes += target.caveats()
    with recording() as diagnostics:
        yield
    report.notes += dict.fromkeys(diagnostics.notes)


def _with_later_calls(run: ModelRun, lowered: ExportedProgram) -> ModelRun:
    """Three calls show a value that passes two buffers. Eager may refuse, if a cache is full."""
    for calls in (3, 2) if lowered.graph_signature.buffers_to_mutate else ():
        with contextlib.suppress(Exception):
            (longer := ModelRun(run.model, run.args, run.kwargs, False, calls)).in_eager()
            return longer
    return run


@dataclasses.dataclass
class LoweringCheck:
    """What `check`, `decomps lower` and `decomps ship` share. Its findings go into `report`."""

    options: Options
    table: Mapping[Any, Any]
    max_size: int | None
    timeout: float
    stage: Stage = contextlib.nullcontext
    checks: bool = True
    report: Report = dataclasses.field(default_factory=Report)

    def lower(self, program: ExportedProgram, name: str = "") -> PipelineResult:
        with self.stage(f"Lowering {name}".strip()):
            result = pipeline_with(self.options, self.table, self.max_size, self.checks).run(
                program
            )
        report, lowered = self.report, result.program
        notes = [f"{text}." for text, kind in result.losses.items() if kind != Loss.CHECKS]
        report.notes += [note for note in notes if note not in report.notes]
        report.unchecked = list(dict.fromkeys([*report.unchecked, *assertions.unchecked(lowered)]))
        counts = collections.Counter(op for op, _ in op_nodes(lowered.graph_module))
        report.ops = dict(counts + collections.Counter(report.ops))
        report.has_loops |= any(map(is_loop, lowered.graph.nodes))
        return result

    def compare(
        self,
        lowered: ExportedProgram,
        original: ModelRun,
        compile: Compiler | None,
        finds_node: bool = True,
    ) -> None:
        """In torch, and if that agrees, on the backend of `compile`.

        `original` must have run in eager. With `finds_node`, a fault of the backend is bisected.
        """
        report, target = self.report, self.options.target
        original = _with_later_calls(original, lowered)
        args, kwargs = self._as_lowered((original.args, original.kwargs))

        def reference(rounding: Rounding = EAGER) -> Results:
            return self._as_lowered(outputs_of(original.as_reference(rounding, self.table)))

        with self.stage("Comparing with the original"):
            got, want = (
                ModelRun(lowered.module(), args, kwargs, False, original.calls).in_eager(),
                reference(),
            )
            report.differences = dict(output_differences(lowered, got, want, reference))
        if report.differences or compile is None or target is None:
            return
        flat = signatures.on_flat_tensors(lowered)
        inputs = signatures.flat_tensors(lowered, args, kwargs)
        with self.stage(f"Converting and running {len(flat.graph.nodes)} nodes on {target.name}"):
            on_runtime = RuntimeCheck(
                compile, flat, inputs, self.timeout, target.preload, original.calls
            )
            found, report.runtime_fault = on_runtime.run(finds_node)
        names = [name for name, value in want.items() if isinstance(value, Tensor)]
        report.differences = {names[position]: text for position, text in found.items()}

    def _as_lowered(self, values: Any) -> Any:
        """Inputs or outputs, in the dtypes that lowering gives them."""
        target = self.options.target

        def convert(tensor: Tensor) -> Tensor:
            tensor = tensor if self.options.keeps_complex_signature else as_pairs(tensor)
            if target is None or tensor.is_complex():
                return tensor
            substitutes = substitutes_for(target.dtypes, [tensor.dtype])
            return tensor.to(substitutes.get(tensor.dtype, tensor.dtype))

        return tree_map_only(Tensor, convert, values)
