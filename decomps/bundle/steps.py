"""A training step as a method of a bundle."""

import dataclasses
from collections.abc import Iterator, Mapping

from torch import Tensor
from torch.export import ExportedProgram

from decomps.bundle import names
from decomps.bundle.methods import Method, Port
from decomps.ir import signatures
from decomps.ir.editor import GraphEditor
from decomps.training.errors import TrainingError
from decomps.training.step import TrainingStep


def _outputs(program: ExportedProgram, has_gradients: bool) -> Iterator[Port]:
    for part, *rest in names.paths(program.call_spec.out_spec):
        if part == 0:
            yield Port("loss", "loss")
        elif part == 1:
            yield Port(names.dotted("new", *rest), "update", rest[0])
        elif part == 2 and has_gradients:
            yield Port(names.dotted("gradient", *rest), "gradient", rest[0])
        else:
            yield Port(names.dotted("output", *rest), "output")


def step_method(
    step: TrainingStep, start: Mapping[str, Tensor], state: Mapping[str, str]
) -> Method:
    """It gives the entries of the state that change, then the loss, and then the rest.

    `state` has the bundle's name for each entry that is state. The others are stored in the
    program, with their values in `start`.
    """
    program, unchanging = step.program, step._unchanging()
    ports = _outputs(program, has_gradients=step._step_function.update is None)
    outputs = names.of_tensors(ports, program.graph_signature.output_specs)
    kept = [i for i, p in enumerate(outputs) if p.role != "update" or p.of not in unchanging]
    kept.sort(key=lambda position: outputs[position].role != "update")
    outputs = [outputs[i]._replace(of=state.get(str(outputs[i].of))) for i in kept]
    editor = GraphEditor(signatures.with_outputs(signatures.on_flat_tensors(program), kept))
    given = [node for node, spec in editor.inputs() if spec.target is None]
    editor.store_inputs({n: start[k] for n, k in zip(given, start, strict=False) if k not in state})
    signatures.flatten_calls(editor)
    inputs = [Port(state[name], "state") for name in start if name in state]
    inputs += [Port(name, "batch") for name in names.of_inputs(program)[len(start) :]]
    method = Method.with_distinct_ports(editor.finish(), inputs, outputs)
    values = [*method.input_values(), *method.output_values()]
    for port, value in zip([*inputs, *outputs], values, strict=True):
        if not isinstance(value, Tensor):
            raise TrainingError(f"{port.name} is a dynamic number, but a file has only tensors")
    signatures.record_updates(method.program, method.updates)
    return dataclasses.replace(method, self_contained=True)
