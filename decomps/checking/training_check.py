"""`decomps.check` for a training step: several steps on the target, beside eager."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from decomps.bundle import files
from decomps.bundle.steps import FlatStep
from decomps.checking.eager_training import Batch, eager_step
from decomps.checking.on_runtime import precision_of
from decomps.checking.report import InputError, Report, RuntimeFault
from decomps.checking.running import ModelRun
from decomps.checking.step_verdict import Verdict
from decomps.checking.table_check import TableCheck
from decomps.checking.target_check import TargetCheck
from decomps.checking.text import first_line
from decomps.core.diagnostics import LoweringError, other_than_checks
from decomps.core.graphs import op_nodes
from decomps.core.target import Runner, Target
from decomps.ir import signatures
from decomps.passes.legalize import assertions
from decomps.passes.legalize.unrolling import is_loop
from decomps.runtimes.isolation import RuntimeFailure, RuntimeHang, in_a_child
from decomps.runtimes.protocol import Runtime
from decomps.training.objective import as_arguments
from decomps.training.states import fitted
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
    table: Mapping[Any, Any]
    target: Target | None
    max_size: int | None
    seconds: float
    stage: Callable[[str], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext

    def run(self, batches: list[Batch], folder: Path | None = None) -> Report:
        """A runtime's files go into `folder`. With no batches, they are only written."""
        self.report = report = Report(target=self.target.name if self.target else None)
        self.start = fitted(self.step.state, self.step._layout)
        with self.stage("Training in eager"):
            report.losses["eager"] = list(self._eager_losses(batches))
        try:
            with self.stage("Lowering"):
                flat, notes = files.lowered(self.step._flat(), self.table, self.max_size)
            self._describe(flat, notes)
        except LoweringError as error:
            report.error = "; ".join(map(str, error.obstacles))
            return report
        with tempfile.TemporaryDirectory() as scratch:
            try:
                self._train(flat, notes, batches, folder or Path(scratch), Path(scratch))
            except RuntimeFailure as failure:
                report.runtime_fault = RuntimeFault(str(failure))
                if batches and not isinstance(failure, RuntimeHang):
                    self._blame(self.start, batches[0])
            else:
                with self.stage("Comparing each step with eager's"):
                    self._compare(flat, batches, Path(scratch))
        return report

    def _eager_losses(self, batches: list[Batch]) -> Iterator[float]:
        state = self.start
        for number, (args, kwargs) in enumerate(batches, 1):
            try:
                _require_fit(self.step.program, (state, *args), kwargs)
                results = eager_step(self.step, (args, kwargs), state)
            except Exception as error:
                raise InputError(f"the step refuses batch {number}: {first_line(error)}") from error
            state = {name: results[f"new {name}"] for name in state}
            yield results["loss"].item()

    def _describe(self, flat: FlatStep, notes: list[str]) -> None:
        self.report.notes += [f"{note}." for note in other_than_checks(notes)]
        self.report.unchecked = assertions.unchecked(flat.program)
        ops = (op for op, _ in op_nodes(flat.program.graph_module))
        self.report.ops = dict(collections.Counter(ops))
        self.report.has_loops = any(map(is_loop, flat.program.graph.nodes))
        if isinstance(self.target, Runtime):
            files.require_runtime(self.target).preload()
            self.report.notes += self.target.version_notes()
        elif self.target and self.target.run is None:
            self.report.notes.append(f"{self.target.name} has no `run`: the program ran in torch.")

    def _train(
        self, flat: FlatStep, notes: list[str], batches: list[Batch], folder: Path, scratch: Path
    ) -> None:
        """Each step's results go to a file, as those of all steps may not fit into memory."""
        target = self.target
        declared = files.declared_inputs(flat.program)[len(self.start) :]

        def train() -> None:
            state = {name: t.clone() for name, t in files.state_for(flat, self.start).items()}
            run = self._runner(flat, list(state.values()), folder)
            for number, (args, kwargs) in enumerate(batches, 1):
                tensors = signatures.flat_tensors(self.step.program, args, kwargs)
                outputs = run(*map(files.as_declared, tensors, declared))
                torch.save((list(outputs), state), scratch / f"{number}.pt")

        if isinstance(target, Runtime):
            with self.stage(f"Converting {len(flat.program.graph.nodes)} nodes for {target.name}"):
                in_a_child(
                    lambda: files.write(flat, self.start, target, notes, folder), self.seconds
                )
        with self.stage(f"Training on {target.name if target else 'torch'}"):
            in_a_child(train, self.seconds)

    def _runner(self, flat: FlatStep, state: list[Tensor], folder: Path) -> Runner:
        """It updates `state`, and gives the other outputs."""
        target, wiring = self.target, flat.wiring()
        if isinstance(target, Runtime):
            return target.load_in_place(folder / files.program_file(target), wiring, state)
        run = target.run(flat.program) if target and target.run else flat.program.module()

        def updating(*inputs: Tensor) -> list[Tensor]:
            outputs = [each.clone() for each in run(*state, *inputs)]
            for output, input in wiring.updates.items():
                state[input].copy_(outputs[output])
            return outputs[len(wiring.updates) :]

        return updating

    def _compare(self, flat: FlatStep, batches: list[Batch], scratch: Path) -> None:
        """Eager takes each step from the target's state, so that roundings do not pile up."""
        verdict, state = Verdict(precision_of(flat.program)), self.start
        losses = self.report.losses[self.report.target or "lowered"] = []
        first_wrong = None
        for number, batch in enumerate(batches, 1):
            outputs, stored = torch.load(scratch / f"{number}.pt", mmap=True)
            new = fitted(stored, self.step._layout)
            got = _named(flat, outputs) | {f"new {name}": t for name, t in new.items()}
            losses.append(got["loss"].item())
            verdict.consider(number, state, got, functools.partial(eager_step, self.step, batch))
            first_wrong = first_wrong or ((state, batch) if verdict.differences else None)
            state = new
        self.report.differences = verdict.differences
        if first_wrong:
            self._blame(*first_wrong)

    def _blame(self, state: State, batch: Batch) -> None:
        """Tells a wrong entry from a wrong kernel, as for any other program."""
        program, found = self.step.program, Report()
        one = ModelRun(program.module(), (state, *batch[0]), batch[1], backward=False)
        with self.stage("Looking for the cause"):
            if self.target is None:
                TableCheck(one, self.table, False, found).run(one.in_eager(), program)
            else:
                inquiry = TargetCheck(self.target, self.table, found, self.max_size, self.seconds)
                inquiry.run(one, program, backward=False, dynamic=False)
        self.report.faults, self.report.scripts = found.faults, found.scripts
        self.report.runtime_fault = found.runtime_fault or self.report.runtime_fault


def _named(flat: FlatStep, outputs: list[Tensor]) -> State:
    ports = [port for port in flat.outputs if port.role != "update"]
    extra = (f"output {i}" for i in itertools.count())
    names = [
        next(extra) if p.role == "output" else f"gradient of {p.of}" if p.of else "loss"
        for p in ports
    ]
    return dict(zip(names, outputs, strict=True))


def _require_fit(program: ExportedProgram, args: Any, kwargs: Any) -> None:
    names = list(program.example_inputs[1])
    if sorted(kwargs) != sorted(names) or len(args) != len(program.example_inputs[0]):
        count = len(program.example_inputs[0]) - 1
        raise ValueError(f"it takes {count} arguments and the keywords {names}")
    given = tree_leaves((args, {name: kwargs[name] for name in names}))
    for value, like in zip(given, files.declared_inputs(program), strict=True):
        if isinstance(like, Tensor):
            sizes = zip(value.shape, like.shape, strict=False)
            if (value.dtype, value.ndim) != (like.dtype, like.ndim) or any(
                isinstance(fixed, int) and size != fixed for size, fixed in sizes
            ):
                forms = (f"{t.dtype} of {list(t.shape)}" for t in (like, value))
                raise ValueError("it was exported for {}, not {}".format(*forms))
