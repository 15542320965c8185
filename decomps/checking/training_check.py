"""`decomps.check` for a training step: several steps on the target, beside eager."""

import contextlib
import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from decomps.bundle.arrays import cast_like
from decomps.bundle.methods import Method
from decomps.bundle.steps import STEP, step_method
from decomps.checking.eager_training import Batch, eager_step
from decomps.checking.lowering_check import LoweringCheck, reporting_on
from decomps.checking.on_runtime import precision_of
from decomps.checking.report import InputError, Report, RuntimeFault
from decomps.checking.running import ModelRun
from decomps.checking.step_comparison import StepComparison
from decomps.checking.table_check import TableCheck
from decomps.checking.target_check import TargetCheck
from decomps.checking.text import first_line
from decomps.core.diagnostics import LoweringError
from decomps.core.inputs import as_arguments
from decomps.core.target import Target
from decomps.ir import signatures
from decomps.runtimes.discovery import runtime_of
from decomps.runtimes.execution import run_steps, stateful_from_compiler, stateful_from_folder
from decomps.runtimes.folders import state_for, write_bundle
from decomps.runtimes.isolation.client import RuntimeFailure, RuntimeHang, run_here, run_isolated
from decomps.training.step import TrainingStep
from decomps.training.update import State


def batches_for(step: TrainingStep, inputs: Any, kwargs: Any, steps: int | None) -> list[Batch]:
    """One batch is repeated. Of many, the first `steps` are taken."""
    if steps is not None and steps < 1:
        raise ValueError(f"steps must be positive, got {steps}")
    count = steps or 5 * step._step_function.accumulate
    if inputs is None:
        args, examples = step.program.example_inputs
        return [(args[1:], examples | dict(kwargs or {}))] * count
    is_one = isinstance(inputs, Tensor | tuple | Mapping) or not isinstance(inputs, Iterable)
    if isinstance(inputs, list):
        is_one = len(inputs) == len(step.program.example_inputs[0]) - 1 and not any(
            isinstance(each, tuple | list | Mapping) for each in inputs
        )
    if is_one:
        return [as_arguments(inputs, kwargs)] * count
    taken = itertools.islice(inputs, steps if isinstance(inputs, list) else count)
    if not (batches := [as_arguments(each, kwargs) for each in taken]):
        raise InputError("there is no batch among the inputs")
    return batches


@dataclasses.dataclass
class TrainingCheck:
    step: TrainingStep
    lowering: LoweringCheck
    target: Target | None

    def run(self, batches: list[Batch], folder: Path | None = None) -> Report:
        """A runtime's files go into `folder`, if there is one."""
        self.report, self.stage = self.lowering.report, self.lowering.stage
        self.start = self.step._checked(self.step.state)
        with self.stage("Training in eager"):
            self.report.losses["eager"] = list(self._eager_losses(batches))
        method = step_method(self.step)
        try:
            lowered = self.lowering.lower(method.program)
        except LoweringError as error:
            self.report.target = self.target.name if self.target else None
            self.report.error = "; ".join(map(str, error.obstacles))
            return self.report
        method = dataclasses.replace(method, program=lowered.program)
        with reporting_on(self.target, self.report), tempfile.TemporaryDirectory() as scratch:
            results = {Path(scratch, f"{i}.pt"): batch for i, batch in enumerate(batches)}
            try:
                self._train(method, list(lowered.losses), results, folder or Path(scratch))
            except RuntimeFailure as failure:
                self.report.runtime_fault = RuntimeFault(str(failure))
                if not isinstance(failure, RuntimeHang):
                    self._find_cause(self.start, batches[0])
            else:
                with self.stage("Comparing each step with eager's"):
                    self._compare(method, results)
        return self.report

    def _eager_losses(self, batches: list[Batch]) -> Iterator[float]:
        state = self.start
        for number, (args, kwargs) in enumerate(batches, 1):
            try:
                _require_exported_form(self.step.program, (state, *args), kwargs)
                results = eager_step(self.step, (args, kwargs), state)
            except Exception as error:
                raise InputError(f"the step refuses batch {number}: {first_line(error)}") from error
            state = {name: results[f"new {name}"] for name in state}
            yield results["loss"].item()

    def _train(
        self, method: Method, notes: list[str], batches: Mapping[Path, Batch], folder: Path
    ) -> None:
        """The results of each batch go to its file."""
        target, declared = self.target, method.input_values()[len(self.start) :]

        def as_taken(batch: Batch) -> list[Tensor]:
            tensors = signatures.flat_tensors(self.step.program, *batch)
            pairs = zip(tensors, declared, strict=True)
            return [cast_like(tensor.detach().cpu(), like).contiguous() for tensor, like in pairs]

        if target is None or target.run is None:
            compile, execute = ExportedProgram.module, run_here
        else:
            limits = {"timeout": self.lowering.timeout, "preload": target.preload}
            compile, execute = target.run, functools.partial(run_isolated, **limits)  # type: ignore[assignment,arg-type]
        if runtime := runtime_of(target):
            count = len(method.program.graph.nodes)
            with self.stage(f"Converting {count} nodes for {runtime.name}"):
                execute(write_bundle, runtime, {STEP: method}, self.start, notes, folder)
            load = functools.partial(stateful_from_folder, runtime, STEP, folder)
        else:
            start = state_for([method], self.start)
            load = functools.partial(stateful_from_compiler, compile, method, start)
        with self.stage(f"Training on {target.name if target else 'torch'}"):
            execute(run_steps, load, {file: as_taken(batch) for file, batch in batches.items()})

    def _compare(self, method: Method, batches: Mapping[Path, Batch]) -> None:
        """Eager takes each step from the target's state, so that roundings do not pile up."""
        comparison, state = StepComparison(precision_of(method.program)), self.start
        losses = self.report.losses[self.report.target or "lowered"] = []
        first_wrong = None
        for number, (file, batch) in enumerate(batches.items(), 1):
            outputs, stored = torch.load(file, mmap=True)
            new = self.step._checked(stored)
            got = _named(method, outputs) | {f"new {name}": t for name, t in new.items()}
            losses.append(got["loss"].item())
            comparison.add(number, state, got, functools.partial(eager_step, self.step, batch))
            first_wrong = first_wrong or ((state, batch) if comparison.differences else None)
            state = new
        self.report.differences = comparison.differences
        if first_wrong:
            self._find_cause(*first_wrong)

    def _find_cause(self, state: State, batch: Batch) -> None:
        """Tells a wrong entry from a wrong kernel, as for any other program."""
        program, found = self.step.program, Report()
        lowering = dataclasses.replace(self.lowering, stage=contextlib.nullcontext, report=found)
        one = ModelRun(program.module(), (state, *batch[0]), batch[1], backward=False)
        with self.stage("Looking for the cause"):
            if self.target is None:
                check = TableCheck(one, lowering.options, lowering.table, False, found)
                check.run(one.in_eager(), program)
            else:
                TargetCheck(lowering).run(one, program, backward=False, dynamic=False)
        self.report.faults, self.report.scripts = found.faults, found.scripts
        self.report.runtime_fault = found.runtime_fault or self.report.runtime_fault


def _named(method: Method, outputs: list[Tensor]) -> State:
    ports = [port for port in method.outputs if port.role != "update"]
    extra = (f"output {i}" for i in itertools.count())
    names = [
        next(extra) if p.role == "output" else f"gradient of {p.of}" if p.of else "loss"
        for p in ports
    ]
    return dict(zip(names, outputs, strict=True))


def _require_exported_form(program: ExportedProgram, args: Any, kwargs: Any) -> None:
    names = list(program.example_inputs[1])
    if sorted(kwargs) != sorted(names) or len(args) != len(program.example_inputs[0]):
        count = len(program.example_inputs[0]) - 1
        raise ValueError(f"it takes {count} arguments and the keywords {names}")
    given = tree_leaves((args, {name: kwargs[name] for name in names}))
    for value, like in zip(given, signatures.input_values(program), strict=True):
        if isinstance(like, Tensor):
            sizes = zip(value.shape, like.shape, strict=False)
            if (value.dtype, value.ndim) != (like.dtype, like.ndim) or any(
                isinstance(fixed, int) and size != fixed for size, fixed in sizes
            ):
                forms = (f"{t.dtype} of {list(t.shape)}" for t in (like, value))
                raise ValueError("it was exported for {}, not {}".format(*forms))
