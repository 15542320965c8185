"""A training step as a method of a bundle."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument
from torch.utils._pytree import TreeSpec, tree_flatten_with_path

from decomps.bundle.methods import Method, Port
from decomps.ir import signatures
from decomps.training.errors import TrainingError
from decomps.training.step import TrainingStep

STEP = "step"
"""The name of a training step's method, and of its files."""


def _paths(structure: TreeSpec) -> Iterator[list[Any]]:
    for path, _ in tree_flatten_with_path(structure.unflatten(range(structure.num_leaves)))[0]:
        yield [dataclasses.astuple(key)[0] for key in path]  # type: ignore[call-overload]


def _dotted(*parts: Any) -> str:
    return ".".join(map(str, parts))


def _inputs(program: ExportedProgram) -> Iterator[Port]:
    call = program.module_call_graph[0].signature
    assert call is not None and call.forward_arg_names is not None
    for is_keyword, key, *rest in _paths(call.in_spec):
        if is_keyword or key > 0:
            yield Port(_dotted(key if is_keyword else call.forward_arg_names[key], *rest), "batch")
        else:
            yield Port(rest[0], "state")


def _outputs(program: ExportedProgram, has_gradients: bool) -> Iterator[Port]:
    for part, *rest in _paths(program.call_spec.out_spec):
        if part == 0:
            yield Port("loss", "loss")
        elif part == 1:
            yield Port(_dotted("new", *rest), "update", rest[0])
        elif part == 2 and has_gradients:
            yield Port(_dotted("gradient", *rest), "gradient", rest[0])
        else:
            yield Port(_dotted("output", *rest), "output")


def _of_tensors(ports: Iterator[Port], specs: list[Any]) -> list[Port]:
    own = [spec for spec in specs if spec.kind.name.startswith("USER")]
    pairs = zip(ports, own, strict=True)
    return [port for port, spec in pairs if not isinstance(spec.arg, ConstantArgument)]


def step_method(step: TrainingStep) -> Method:
    """It gives the entries of the state that change, then the loss, and then the rest."""
    program, has_gradients = step.program, step._step_function.update is None
    signature = program.graph_signature
    inputs = _of_tensors(_inputs(program), signature.input_specs)
    outputs = _of_tensors(_outputs(program, has_gradients), signature.output_specs)
    flat = signatures.on_flat_tensors(program)
    given = dict(zip(flat.graph_signature.user_inputs, inputs, strict=True))
    results = flat.graph_signature.user_outputs
    positions = [
        position
        for position, (port, node) in enumerate(zip(outputs, results, strict=True))
        if port.role != "update" or given.get(node) != Port(str(port.of), "state")
    ]
    positions.sort(key=lambda position: outputs[position].role != "update")
    ports = _distinct([*inputs, *(outputs[position] for position in positions)])
    count = len(inputs)
    method = Method(signatures.with_outputs(flat, positions), ports[:count], ports[count:])
    for port, value in zip(ports, [*method.input_values(), *method.output_values()], strict=True):
        if not isinstance(value, Tensor):
            raise TrainingError(f"{port.name} is a dynamic number, but a file has only tensors")
    signatures.record_updates(method.program, method.updates)
    return method


def _distinct(ports: list[Port]) -> list[Port]:
    """The state keeps its names. Another port whose name is taken gets its role in front."""
    counts = collections.Counter(port.name for port in ports)
    ports = [
        port._replace(name=_dotted(port.role, port.name))
        if counts[port.name] > 1 and port.role != "state"
        else port
        for port in ports
    ]
    name, count = collections.Counter(port.name for port in ports).most_common(1)[0]
    if count > 1:
        raise TrainingError(f"two of the step's inputs and outputs are named {name}")
    return ports
