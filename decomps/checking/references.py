"""What a call of a bundle's method must give: its source, run in eager from the same state."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from decomps.bundle.methods import Method
from decomps.bundle.names import of_tensors
from decomps.checking.eager_training import Batch, eager_step
from decomps.checking.on_runtime import precision_of, runtime_differences
from decomps.checking.report import InputError
from decomps.checking.running import ModelRun
from decomps.checking.step_comparison import StepComparison
from decomps.checking.text import first_line
from decomps.core.arrays import cast_like
from decomps.core.inputs import as_arguments
from decomps.core.tensors import as_pairs
from decomps.ir import signatures
from decomps.ir.editor import GraphEditor
from decomps.training.step import TrainingStep
from decomps.training.update import State
from decomps.verify.rounding import EAGER, Rounding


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


class StepReference:
    """`names` maps the step's names of the state's entries to the bundle's."""

    def __init__(self, step: TrainingStep, names: Mapping[str, str]) -> None:
        self.step, self.program, self._names = step, step.program, names
        self._start = step._checked(step.state)
        self._comparison: StepComparison | None = None

    def losses(self, batches: list[Batch]) -> Iterator[float]:
        """Those of eager, training on its own."""
        state = self._start
        for number, (args, kwargs) in enumerate(batches, 1):
            try:
                _require_exported_form(self.program, (state, *args), kwargs)
                results = eager_step(self.step, (args, kwargs), state)
            except Exception as error:
                raise InputError(f"the step refuses batch {number}: {first_line(error)}") from error
            state = {name: results[f"new {name}"] for name in state}
            yield results["loss"].item()

    def _own(self, state: State) -> State:
        return self.step._checked({own: state[n] for own, n in self._names.items()}, self._start)

    def run_of(self, batch: Batch, state: State) -> ModelRun:
        return ModelRun(self.program.module(), (self._own(state), *batch[0]), batch[1], False)

    def error_for(self, batch: Batch, state: State) -> str | None:
        return None  # `losses` has shown that eager takes every batch

    def differences(
        self,
        number: int,
        method: Method,
        batch: Batch,
        old: State,
        outputs: list[Tensor],
        new: State,
    ) -> dict[str, str]:
        self._comparison = self._comparison or StepComparison(precision_of(method.program))
        own = {name: key for key, name in self._names.items()}
        ports = [port for port in method.outputs if port.role != "update"]
        extra = (f"output {i}" for i in itertools.count())
        names = [
            next(extra) if p.role == "output" else f"gradient of {own[p.of]}" if p.of else "loss"
            for p in ports
        ]
        got = dict(zip(names, outputs, strict=True))
        got |= {f"new {name}": tensor for name, tensor in self._own(new).items()}
        eager = functools.partial(eager_step, self.step, batch)
        self._comparison.add(number, self._own(old), got, eager)
        return self._comparison.differences


class ProgramReference:
    """The program runs on copies of its state, so the user's model stays as it is."""

    def __init__(self, program: ExportedProgram, names: Mapping[str, str], start: State) -> None:
        editor = GraphEditor(program)
        self._copies = {name: start[name].clone() for name in names.values()}
        for own, name in names.items():
            home = editor.state_dict if own in editor.state_dict else editor.constants
            is_parameter = isinstance(home[own], torch.nn.Parameter)
            copy = self._copies[name]
            home[own] = torch.nn.Parameter(copy, requires_grad=False) if is_parameter else copy
        self.program = editor.finish()
        self._module = self.program.module()

    def _load(self, state: State) -> None:
        for name, copy in self._copies.items():
            is_pairs = copy.is_complex() and not state[name].is_complex()
            copy.copy_(torch.view_as_complex(state[name]) if is_pairs else state[name])

    def run_of(self, batch: Batch, state: State) -> ModelRun:
        self._load(state)
        return ModelRun(self._module, *batch, backward=False)

    def error_for(self, batch: Batch, state: State) -> str | None:
        """Repeated calls may fill a cache, for example, so that eager fails too."""
        try:
            self.run_of(batch, state).in_eager()
        except Exception as error:
            return first_line(error)
        return None

    def differences(
        self,
        number: int,
        method: Method,
        batch: Batch,
        old: State,
        outputs: list[Tensor],
        new: State,
    ) -> dict[str, str]:
        ports = [port for port in method.outputs if port.role != "update"]
        given = [port.user_name or port.name for port in method.inputs if port.role == "batch"]
        got = {port.name: as_pairs(t) for port, t in zip(ports, outputs, strict=True)}
        got |= {f"new {name}": as_pairs(new[name]) for name in self._copies}

        def call(args: Any, kwargs: Any) -> list[Tensor]:
            self._load(old)
            leaves = tree_leaves(self._module(*args, **kwargs))
            results = of_tensors(leaves, self.program.graph_signature.output_specs)
            inputs = signatures.flat_tensors(self.program, args, kwargs)
            results += [inputs[given.index(port.of)] for port in ports if port.of]
            return [torch.as_tensor(each) for each in (*results, *self._copies.values())]

        def eager(rounding: Rounding = EAGER) -> State:
            """In the dtypes that the target has."""
            values = ModelRun(call, batch, {}, backward=False).as_reference(rounding).values()
            declared = [*method.output_values()[len(method.updates) :], *map(new.get, self._copies)]
            found = zip(got, values, declared, strict=False)
            return {name: as_pairs(_in_dtype_of(t.cpu(), like)) for name, t, like in found}

        try:
            want = eager()
        except Exception as error:
            return {"the result": f"call {number}: eager gives an error: {first_line(error)}"}
        found = runtime_differences(method.program, got, want, eager)
        return {name: f"call {number}: {text}" for name, text in found.items()}


def _in_dtype_of(tensor: Tensor, like: Any) -> Tensor:
    return cast_like(tensor, like) if isinstance(like, Tensor) else tensor
