"""A program as a runtime takes it: flat lists of tensors, each with a name and a role."""

import dataclasses
from typing import Any, Literal, NamedTuple

from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind, OutputSpec

from decomps.bundle import names
from decomps.ir import signatures
from decomps.ir.editor import GraphEditor

Role = Literal["state", "batch", "update", "loss", "gradient", "output", "mutation"]


class BundleError(ValueError):
    """The methods do not fit together, or do not fit a file."""


class Port(NamedTuple):
    """An input or an output of a method."""

    name: str
    role: Role
    """An input is `state` or `batch`. A `mutation` is the new value of a batch's input."""
    of: str | None = None
    """The input that an update or a mutation replaces, or that a gradient belongs to."""
    user_name: str | None = None
    """The user's name for it, if that is taken by another port."""
    complex: bool = False
    """Whether it is complex in the user's model. Lowering may make it pairs of reals."""


@dataclasses.dataclass(frozen=True)
class Method:
    """A function from the state and a batch to the updates of the state and the other outputs.

    The state comes first among the inputs, and the updates come first among the outputs. Methods
    share the entries of the state that have the same name.
    """

    program: ExportedProgram
    inputs: list[Port]
    outputs: list[Port]
    self_contained: bool = False
    """If it is the only method, its file should hold its weights, as the converter's own would."""

    @staticmethod
    def stateless(program: ExportedProgram) -> "Method":
        """Any exported program. Numbers and None among its inputs and outputs are left out."""
        inputs = [Port(name, "batch") for name in names.of_inputs(program)]
        outputs = [Port(name, "output") for name in names.of_outputs(program)]
        method = Method.with_distinct_ports(signatures.on_flat_tensors(program), inputs, outputs)
        return dataclasses.replace(method, self_contained=True)

    @staticmethod
    def with_distinct_ports(
        program: ExportedProgram, inputs: list[Port], outputs: list[Port]
    ) -> "Method":
        """The state keeps its names. Another port whose name is taken gets its role in front."""
        taken = {port.name for port in inputs if port.role == "state"}
        ports = []
        values = Method(program, inputs, outputs)
        for port, value in zip(
            (*inputs, *outputs), (*values.input_values(), *values.output_values()), strict=True
        ):
            port = port._replace(complex=isinstance(value, Tensor) and value.is_complex())
            while port.role != "state" and port.name in taken:
                own = port.user_name or port.name
                port = port._replace(name=f"{port.role}.{port.name}", user_name=own)
            taken.add(port.name)
            ports.append(port)
        return Method(program, ports[: len(inputs)], ports[len(inputs) :])

    @property
    def has_state(self) -> bool:
        return any(port.role == "state" for port in self.inputs)

    @property
    def updates(self) -> dict[int, int]:
        """From the position of each update among the outputs to that of the input it replaces."""
        positions = {port.name: i for i, port in enumerate(self.inputs)}
        ports = enumerate(self.outputs)
        return {i: positions[str(port.of)] for i, port in ports if port.role == "update"}

    def input_values(self) -> list[Any]:
        """The fake value of each input."""
        return signatures.input_values(self.program)

    def output_values(self) -> list[Any]:
        """The fake value of each output."""
        results: Any = self.program.graph.output_node().args[0]
        return [node.meta["val"] for node in results[len(results) - len(self.outputs) :]]

    def mutating_program(self) -> ExportedProgram:
        """The program, with a signature that says that each update is written into its input."""
        if not self.updates:
            return self.program
        editor = GraphEditor(self.program)
        specs, given = editor.signature.output_specs, editor.signature.user_inputs
        for i, input in self.updates.items():
            specs[i] = OutputSpec(OutputKind.USER_INPUT_MUTATION, specs[i].arg, str(given[input]))
        signatures.flatten_calls(editor)
        return editor.finish()
