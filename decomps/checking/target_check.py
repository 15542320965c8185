"""`decomps.check` with a target: export, lower, compare in torch, and then on the runtime."""

import collections
import dataclasses
import types
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.utils._pytree import tree_map, tree_map_only

from decomps.checking import in_torch as in_torch
from decomps.checking import tracer_faults
from decomps.checking.on_runtime import Trial, outputs_of
from decomps.checking.report import Report
from decomps.checking.running import ModelRun
from decomps.checking.table_check import TableCheck
from decomps.checking.text import first_line
from decomps.core.diagnostics import LoweringError, other_than_checks, recording
from decomps.core.graphs import op_nodes
from decomps.core.target import Target
from decomps.ir import signatures
from decomps.lowering.export import lower_with
from decomps.passes.legalize import assertions
from decomps.passes.legalize.unrolling import is_loop
from decomps.runtimes.protocol import Runtime
from decomps.training import gradients
from decomps.verify.calls import cotangents_for, is_inexact


class _Caller(nn.Module):
    def __init__(self, function: Any) -> None:
        super().__init__()
        if isinstance(function, types.FunctionType):
            # Export records the source lines only of functions that are called `forward`.
            code = function.__code__.replace(co_name="forward")
            parts = (function.__globals__, None, function.__defaults__, function.__closure__)
            options, function = function.__kwdefaults__, types.FunctionType(code, *parts)
            function.__kwdefaults__ = options
        self.function = function

    def forward(self, *args: Any) -> Any:
        return self.function(*args[0], **args[1])


def _export(step: ModelRun, dynamic: bool, report: Report) -> ExportedProgram:
    def all_sizes(value: Any) -> Any:
        return [Dim.AUTO] * value.ndim if isinstance(value, Tensor) else None

    # Export takes a tensor that is given twice for one input.
    inputs = tree_map_only(Tensor, lambda t: t.detach().clone(), (step.args, step.kwargs))
    shapes = (tree_map(all_sizes, inputs),) if dynamic else None
    try:
        return torch.export.export(_Caller(step.model), inputs, dynamic_shapes=shapes)
    except Exception as error:
        report.notes.append(tracer_faults.note_on(error))
        raise
    finally:
        step.journal.restore()


def _gradient_step(program: ExportedProgram, step: ModelRun) -> tuple[ModelRun, list[str]] | None:
    """A step whose outputs are the gradients, and their names. The weights are among its inputs."""
    module = signatures.on_flat_tensors(program).module()
    state = dict(module.named_parameters()) | dict(module.named_buffers())
    inputs = signatures.flat_tensors(program, step.args, step.kwargs)
    named = state | {f"input {i}": tensor for i, tensor in enumerate(inputs)}
    is_wanted = [t.requires_grad for t in named.values()]
    if not any(is_wanted):
        is_wanted = [False] * len(state) + list(map(is_inexact, inputs))

    def forward(*flat: Tensor) -> Any:
        return torch.func.functional_call(
            module, dict(zip(state, flat, strict=False)), flat[len(state) :]
        )

    pairs = list(zip(named.values(), is_wanted, strict=True))
    with torch.enable_grad(), torch.random.fork_rng():
        roots = gradients.differentiable(
            forward(*(t.detach().clone().requires_grad_(w) for t, w in pairs))
        )
    if not roots:
        return None
    flat = (*(t.detach() for t in named.values()), *cotangents_for(roots))
    graph = gradients.as_graph(gradients.with_gradients(forward, is_wanted), flat)
    names = [
        f"gradient of {n.removeprefix('function.')}"
        for n, w in zip(named, is_wanted, strict=True)
        if w
    ]
    return ModelRun(graph, flat, {}, backward=False), names


@dataclasses.dataclass
class TargetCheck:
    target: Target
    table: Mapping[Any, Any]
    report: Report
    max_size: int | None
    seconds: float

    def run(
        self, step: ModelRun, program: ExportedProgram | None, backward: bool, dynamic: bool
    ) -> None:
        self.report.target = self.target.name
        self._note_versions()
        try:
            if program is None:
                program = _export(step, dynamic, self.report)
                step = ModelRun(_Caller(step.model), (step.args, step.kwargs), {}, backward=False)
            self._judge(program, step)
            if backward and self.report.ok:
                self._judge_gradients(program, step)
        except LoweringError as error:
            self.report.error = "; ".join(map(str, error.obstacles))
        except Exception as error:
            self.report.error = first_line(error)

    def _note_versions(self) -> None:
        if isinstance(self.target, Runtime):
            self.target.preload()
            self.report.notes += self.target.version_notes()
        elif self.target.run is None:
            self.report.notes.append(f"{self.target.name} has no `run`: the program ran in torch.")

    def _judge_gradients(self, program: ExportedProgram, step: ModelRun) -> None:
        if (found := _gradient_step(program, step)) is None:
            self.report.notes.append(
                "Nothing has a gradient, so only the forward pass was checked."
            )
            return
        step, names = found
        self._judge(torch.export.export(step.model, step.args), step)  # type: ignore[arg-type]
        renamed = {f"output[{i}]": name for i, name in enumerate(names)}
        self.report.differences = {renamed[k]: v for k, v in self.report.differences.items()}

    def _judge(self, program: ExportedProgram, step: ModelRun) -> None:
        eager, report = step.in_eager(), self.report
        with recording() as diagnostics:
            lowered = lower_with(program, self.table, self.max_size)[0]
        report.notes += [f"{loss}." for loss in other_than_checks(diagnostics.losses)]
        report.unchecked = list(dict.fromkeys([*report.unchecked, *assertions.unchecked(lowered)]))
        counts = collections.Counter(op for op, _ in op_nodes(lowered.graph_module))
        report.ops = dict(counts + collections.Counter(report.ops))
        report.has_loops |= any(map(is_loop, lowered.graph.nodes))
        report.differences = in_torch.differences(lowered, step, self.table)
        if report.differences:
            report.notes.append(
                "The lowered program differs in torch too: the runtime is not at fault."
            )
            blame = Report()
            TableCheck(step, self.table, False, blame).run(eager, program)
            report.faults, report.scripts = blame.faults, blame.scripts
        elif self.target.run is not None:
            taken = in_torch.as_the_target_takes((step.args, step.kwargs), self.table)
            flat, inputs = (
                signatures.on_flat_tensors(lowered),
                signatures.flat_tensors(lowered, *taken),
            )
            found, report.runtime_fault = Trial(self.target.run, flat, inputs, self.seconds).fault()
            names = [name for name, t in outputs_of(eager).items() if isinstance(t, Tensor)]
            report.differences = {names[place]: text for place, text in found.items()}
