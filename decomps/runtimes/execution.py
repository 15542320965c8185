"""The jobs that run a lowered program, or the steps of a training run, in an isolated process."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.export import ExportedProgram

from decomps.bundle.arrays import to_tensor
from decomps.bundle.methods import Method
from decomps.core.target import Runner
from decomps.runtimes.folders import load_bundle
from decomps.runtimes.protocol import Runtime

Compiler = Callable[[ExportedProgram], Runner]
Stateful = tuple[Runner, Callable[[], Mapping[str, Tensor]]]
"""A function that updates a state and gives the other outputs, and one that reads that state."""


def run_program(compile: Compiler, program: ExportedProgram, inputs: list[Tensor]) -> list[Tensor]:
    return list(compile(program)(*inputs))


def stateful_from_folder(runtime: Runtime, name: str, folder: Path) -> Stateful:
    methods, state = load_bundle(runtime, [name], folder)
    return methods[name], lambda: {key: to_tensor(array) for key, array in state.items()}


def stateful_from_compiler(
    compile: Compiler, method: Method, start: Mapping[str, Tensor]
) -> Stateful:
    run, state = compile(method.program), {name: t.clone() for name, t in start.items()}

    def step(*inputs: Tensor) -> list[Tensor]:
        outputs = [each.clone() for each in run(*state.values(), *inputs)]
        for output, input in method.updates.items():
            state[method.inputs[input].name].copy_(outputs[output])
        return outputs[len(method.updates) :]

    return step, lambda: state


def run_steps(load: Callable[[], Stateful], batches: Mapping[Path, Sequence[Tensor]]) -> None:
    """Each step's outputs and state go to its file, as those of all may not fit into memory."""
    step, read_state = load()
    for file, batch in batches.items():
        torch.save((list(step(*batch)), dict(read_state())), file)
