"""Several calls of each method in turn, on the target and in eager, with the state compared."""

import contextlib
import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from decomps.bundle.methods import BundleError, Method
from decomps.bundle.sharing import Bundle
from decomps.checking.eager_training import Batch
from decomps.checking.lowering_check import LoweringCheck, reporting_on
from decomps.checking.references import ProgramReference, StepReference, batches_for
from decomps.checking.report import InputError, Report, RuntimeFault
from decomps.checking.table_check import TableCheck
from decomps.checking.target_check import TargetCheck
from decomps.core.arrays import cast_like
from decomps.core.diagnostics import Loss, LoweringError
from decomps.core.target import Target
from decomps.ir import signatures
from decomps.runtimes.discovery import runtime_of
from decomps.runtimes.execution import run_calls, stateful_from_compiler, stateful_from_folder
from decomps.runtimes.folders import state_for, write_bundle
from decomps.runtimes.isolation.client import RuntimeFailure, RuntimeHang, run_here, run_isolated
from decomps.runtimes.protocol import Runtime
from decomps.training.step import TrainingStep
from decomps.training.update import State
from decomps.verify.comparison import as_real, identical

Batches = Mapping[str, list[Batch]]
"""The inputs of each method's calls."""
_Calls = Mapping[Path, tuple[int, str, Batch]]
"""For the file that gets a call's results: its round, its method and its inputs."""


def example_batches(bundle: Bundle, rounds: int | None = None) -> Batches:
    """By default, a step makes two updates. Three calls show a value that passes two buffers."""
    steps = [each for each in bundle.sources.values() if isinstance(each, TrainingStep)]
    is_stateful = bundle.state and len(steps) < len(bundle.sources)
    rounds = rounds or max(
        [3 if is_stateful else 2, *(2 * s._step_function.accumulate for s in steps)]
    )
    batches = {}
    for name, source in bundle.sources.items():
        if isinstance(source, TrainingStep):
            batches[name] = batches_for(source, None, None, rounds)
        elif source.example_inputs is None:
            raise InputError(f"the method {name} holds no example inputs to run it on")
        else:
            batches[name] = [source.example_inputs] * rounds
    return batches


@dataclasses.dataclass
class BundleCheck:
    """Its findings go into the report of `lowering`."""

    bundle: Bundle
    lowering: LoweringCheck
    target: Target | None

    def __post_init__(self) -> None:
        self.report, self.stage = self.lowering.report, self.lowering.stage
        self.losses: dict[str, Loss] = {}
        """What lowering gave up."""

    @functools.cached_property
    def methods(self) -> dict[str, Method]:
        """Lowered. This may raise LoweringError."""
        methods, is_lone = {}, len(self.bundle.methods) == 1
        for name, method in self.bundle.methods.items():
            result = self.lowering.lower(method.program, "" if is_lone else name)
            for spec in (s for s in result.program.graph_signature.output_specs if s.target):
                advice = "Update it with an in-place op of torch, such as `copy_`"
                raise BundleError(f"{name} updates {spec.target} in a hidden way. {advice}.")
            methods[name] = dataclasses.replace(method, program=result.program)
            self.losses |= result.losses
        return methods

    def _execute(self, *job: Any) -> None:
        if (target := self.target) is None or target.run is None:
            run_here(*job)
        else:
            run_isolated(*job, timeout=self.lowering.timeout, preload=target.preload)

    def convert(self, runtime: Runtime, folder: Path) -> None:
        """This raises RuntimeFailure if the converter fails."""
        count = sum(len(method.program.graph.nodes) for method in self.methods.values())
        with self.stage(f"Converting {count} nodes for {runtime.name}"):
            about = list(self.losses), self.bundle.fingerprint()
            self._execute(write_bundle, runtime, self.methods, self.bundle.state, folder, *about)

    def report_on(self, batches: Batches) -> Report:
        """As `run`, but methods that cannot be lowered are a finding, not an error."""
        try:
            self.run(batches)
        except LoweringError as error:
            self.report.error = "; ".join(map(str, error.obstacles))
        return self.report

    def run(self, batches: Batches, folder: Path | None = None) -> Report:
        """A runtime's files go into `folder`, if there is one."""
        self._references = self._checked_references(batches)
        rounds = itertools.zip_longest(*([(n, b) for b in own] for n, own in batches.items()))
        turns: list[Any] = [
            (i, *call) for i, calls in enumerate(rounds, 1) for call in calls if call
        ]
        with reporting_on(self.target, self.report), tempfile.TemporaryDirectory() as scratch:
            calls = {Path(scratch, f"{i}.pt"): turn for i, turn in enumerate(turns)}
            (own := Path(scratch, "bundle")).mkdir()
            try:
                self._call(calls, folder or own)
            except RuntimeFailure as failure:
                self.report.runtime_fault = RuntimeFault(str(failure))
                for name in () if isinstance(failure, RuntimeHang) else batches:
                    if self._find_cause(name, batches[name][0], self.bundle.state):
                        break
            else:
                with self.stage("Comparing each call with eager's"):
                    self._compare(calls)
        return self.report

    def _checked_references(self, batches: Batches) -> dict[str, StepReference | ProgramReference]:
        found: dict[str, StepReference | ProgramReference] = {}
        with self.stage("Running in eager"):
            for name, source in self.bundle.sources.items():
                if isinstance(source, TrainingStep):
                    found[name] = step = StepReference(source, self.bundle.names[name])
                    self.report.losses[self._label(name, "eager")] = [*step.losses(batches[name])]
                else:
                    found[name] = ProgramReference(
                        source, self.bundle.names[name], self.bundle.state
                    )
                    if error := found[name].error_for(batches[name][0], self.bundle.state):
                        raise InputError(f"the method {name} refuses its inputs: {error}")
        return found

    def _label(self, method: str, text: str) -> str:
        return text if len(self.bundle.methods) == 1 else f"{method}: {text}"

    def _call(self, calls: _Calls, folder: Path) -> None:
        def as_taken(name: str, batch: Batch) -> list[Tensor]:
            method, program = self.methods[name], self._references[name].program
            tensors = signatures.flat_tensors(program, *batch)
            declared = method.input_values()[len(method.inputs) - len(tensors) :]
            pairs = zip(tensors, declared, strict=True)
            return [cast_like(tensor.detach().cpu(), like).contiguous() for tensor, like in pairs]

        inputs = {file: (name, as_taken(name, batch)) for file, (_, name, batch) in calls.items()}
        if runtime := runtime_of(self.target):
            self.convert(runtime, folder)
            load: Any = functools.partial(stateful_from_folder, folder)
        else:
            compile = (self.target and self.target.run) or ExportedProgram.module
            start = state_for(self.methods.values(), self.bundle.state)
            load = functools.partial(stateful_from_compiler, compile, self.methods, start)
        with self.stage(f"Running {len(calls)} calls on {getattr(self.target, 'name', 'torch')}"):
            self._execute(run_calls, load, inputs)

    def _compare(self, calls: _Calls) -> None:
        """Eager makes each call from the target's state, so that roundings do not pile up."""
        state, first_wrong = self.bundle.state, None
        stored = state_for(self.methods.values(), state)
        for file, (number, name, batch) in calls.items():
            outputs, new = torch.load(file, mmap=True)
            method, reference, found = self.methods[name], self._references[name], {}
            updated = {port.of for port in method.outputs if port.role == "update"}
            if isinstance(outputs, str):
                updated = set()
                if not reference.error_for(batch, state):
                    self.report.runtime_fault = self.report.runtime_fault or RuntimeFault(outputs)
            else:
                found = dict(reference.differences(number, method, batch, state, outputs, new))
                if isinstance(reference, StepReference):
                    curve = self._label(name, self.report.target or "lowered")
                    self.report.losses.setdefault(curve, []).append(outputs[0].item())
            for key in new.keys() - updated:
                if not identical(as_real(new[key]), as_real(stored[key])).all():
                    found.setdefault(f"new {key}", f"call {number}: it has changed")
            for key, text in found.items():
                self.report.differences.setdefault(self._label(name, key), text)
            first_wrong = first_wrong or (None if self.report.ok else (name, batch, state))
            state = stored = new
        if first_wrong:
            self._find_cause(*first_wrong)

    def _find_cause(self, name: str, batch: Batch, state: State) -> bool:
        """Tells a wrong entry from a wrong kernel, as for any other program."""
        found, reference = Report(), self._references[name]
        lowering = dataclasses.replace(self.lowering, stage=contextlib.nullcontext, report=found)
        run, program = reference.run_of(batch, state), reference.program
        with self.stage("Looking for the cause"):
            if self.target is None:
                check = TableCheck(run, lowering.options, lowering.table, False, found)
                check.run(run.in_eager(), program)
            else:
                TargetCheck(lowering).run(run, program, backward=False, dynamic=False)
        self.report.faults, self.report.scripts = found.faults, found.scripts
        self.report.runtime_fault = found.runtime_fault or self.report.runtime_fault
        return bool(found.faults or found.runtime_fault)
