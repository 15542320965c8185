"""The jobs that run a lowered program, or the calls of a bundle, in an isolated process."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from decomps.bundle.methods import Method
from decomps.core.arrays import to_array, to_tensor
from decomps.core.target import Runner
from decomps.runtimes.folders import load_bundle

Compiler = Callable[[ExportedProgram], Runner]
Stateful = tuple[Mapping[str, Runner], Callable[[], Mapping[str, Tensor]]]
"""Functions that update a state and give the other outputs, and one that reads that state."""


def run_program(
    compile: Compiler, program: ExportedProgram, inputs: list[Tensor], calls: int = 1
) -> list[Tensor]:
    """The outputs of all calls. Each gets its own copy of the inputs."""
    run = compile(program)
    return [t.clone() for _ in range(calls) for t in run(*(each.clone() for each in inputs))]


def stateful_from_folder(folder: Path) -> Stateful:
    model = load_bundle(folder)

    def call(name: str, about: Any, *inputs: Tensor) -> list[Tensor]:
        names = [p.get("user_name", p["name"]) for p in about["inputs"] if p["role"] == "batch"]
        given = dict(zip(names, (to_array(each.clone()) for each in inputs), strict=True))
        outputs = list(getattr(model, name)(**given).values())
        outputs += [given[port["of"]] for port in about["outputs"] if port["role"] == "mutation"]
        return list(map(to_tensor, outputs))

    described = {name: json.loads((folder / f"{name}.json").read_bytes()) for name in model.methods}
    methods = {name: functools.partial(call, name, about) for name, about in described.items()}
    return methods, lambda: {name: to_tensor(array) for name, array in model.state.items()}


def stateful_from_compiler(
    compile: Compiler, methods: Mapping[str, Method], state: Mapping[str, Tensor]
) -> Stateful:
    def call(method: Method, run: Runner, *inputs: Tensor) -> list[Tensor]:
        stored = [state[port.name] for port in method.inputs if port.role == "state"]
        outputs = [each.clone() for each in run(*stored, *inputs)]
        for output, input in method.updates.items():
            stored[input].copy_(outputs[output])
        return outputs[len(method.updates) :]

    runners = {n: functools.partial(call, m, compile(m.program)) for n, m in methods.items()}
    return runners, lambda: state


def run_calls(
    load: Callable[[], Stateful], calls: Mapping[Path, tuple[str, Sequence[Tensor]]]
) -> None:
    """Each call's outputs and state go to its file, as those of all may not fit into memory.

    A call that fails has its error in place of the outputs.
    """
    methods, read_state = load()
    for file, (name, inputs) in calls.items():
        outputs: list[Tensor] | str
        try:
            outputs = list(methods[name](*inputs))
        except ValueError as error:
            outputs = str(error)
        torch.save((outputs, dict(read_state())), file)
