"""`decomps.check` with a target: export a model and its gradients, and check each lowering."""

import dataclasses
import types
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.utils._pytree import tree_map, tree_map_only

from decomps.checking import tracer_faults
from decomps.checking.lowering_check import LoweringCheck
from decomps.checking.report import NO_GRADIENTS, Report
from decomps.checking.running import ModelRun
from decomps.checking.table_check import TableCheck
from decomps.checking.text import first_line
from decomps.core.cotangents import cotangents_for
from decomps.core.diagnostics import LoweringError, StateError
from decomps.ir import signatures
from decomps.training import gradients
from decomps.verify.calls import is_inexact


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


def _export(run: ModelRun, dynamic: bool, report: Report) -> ExportedProgram:
    def all_sizes(value: Any) -> Any:
        return [Dim.AUTO] * value.ndim if isinstance(value, Tensor) else None

    # Export takes a tensor that is given twice for one input.
    inputs = tree_map_only(Tensor, lambda t: t.detach().clone(), (run.args, run.kwargs))
    shapes = (tree_map(all_sizes, inputs),) if dynamic else None
    try:
        return torch.export.export(_Caller(run.model), inputs, dynamic_shapes=shapes)
    except Exception as error:
        report.notes.append(tracer_faults.note_on(error))
        raise
    finally:
        run.write_log.restore()


def _gradient_run(program: ExportedProgram, run: ModelRun) -> tuple[ModelRun, list[str]] | None:
    """A run whose outputs are the gradients, and their names. The weights are among its inputs."""
    module = signatures.on_flat_tensors(program).module()
    state = dict(module.named_parameters()) | dict(module.named_buffers())
    inputs = signatures.flat_tensors(program, run.args, run.kwargs)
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
    wanted = [name for name, is_it in zip(named, is_wanted, strict=True) if is_it]
    names = [f"gradient of {name.removeprefix('function.')}" for name in wanted]
    return ModelRun(gradients.with_gradients(forward, is_wanted), flat, {}, backward=False), names


@dataclasses.dataclass
class TargetCheck:
    lowering: LoweringCheck
    needs_bundle: ExportedProgram | None = None
    """The program, if `lower` has refused it since only a bundle keeps its state."""

    def run(
        self, run: ModelRun, program: ExportedProgram | None, backward: bool, dynamic: bool
    ) -> None:
        report = self.lowering.report
        try:
            if program is None:
                program = _export(run, dynamic, report)
                run = ModelRun(_Caller(run.model), (run.args, run.kwargs), {}, backward=False)
            self._check(program, run)
            if backward and report.ok:
                self._check_gradients(program, run)
        except LoweringError as error:
            report.error = "; ".join(map(str, error.obstacles))
            self.needs_bundle = program if isinstance(error, StateError) else None
        except Exception as error:
            report.error = first_line(error)

    def _check_gradients(self, program: ExportedProgram, run: ModelRun) -> None:
        report = self.lowering.report
        if (found := _gradient_run(program, run)) is None:
            report.notes.append(NO_GRADIENTS)
            return
        run, names = found
        self._check(gradients.export_gradients(run.model, run.args), run)
        renamed = {f"output[{i}]": name for i, name in enumerate(names)}
        report.differences = {renamed[name]: text for name, text in report.differences.items()}

    def _check(self, program: ExportedProgram, run: ModelRun) -> None:
        eager, lowering = run.in_eager(), self.lowering
        report, target = lowering.report, lowering.options.target
        lowering.compare(lowering.lower(program).program, run, target.run if target else None)
        if report.differences and not report.runtime_fault:
            text = "The lowered program differs in torch too: the runtime is not at fault."
            report.notes.append(text)
            blame = Report()
            TableCheck(run, lowering.options, lowering.table, False, blame).run(eager, program)
            report.faults, report.scripts = blame.faults, blame.scripts
