"""An exported program as a method of a bundle."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import (
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.fx import Node

from decomps.bundle.methods import Method, Port
from decomps.ir import signatures
from decomps.ir.editor import GraphEditor
from decomps.ir.writes import written_in_place


def program_method(program: ExportedProgram, state: Mapping[str, str]) -> Method:
    """It takes its state as inputs, and returns the new value of each input that it writes to.

    `state` has the bundle's name for each parameter, buffer or constant that is state.
    """
    plain = Method.stateless(program)
    editor, in_place = GraphEditor(plain.program), written_in_place(plain.program.graph_module)
    inputs, output = editor.inputs(), editor.graph.output_node()
    by_target = {spec.target or node.name: node for node, spec in inputs}
    results: list[tuple[OutputSpec, Any]] = list(
        zip(editor.signature.output_specs, output.args[0], strict=True)  # type: ignore[arg-type]
    )
    new = {by_target[spec.target]: node for spec, node in results if spec.target}
    written = {node for node, _ in inputs if node.name in in_place}
    lifted: dict[str, Node] = {}
    for node, spec in inputs:
        if spec.target is not None and spec.target in state:
            editor.state_dict.pop(spec.target, None)
            editor.constants.pop(spec.target, None)
            with editor.fake_mode:
                node.meta["val"] = node.meta["val"].detach()
            if (first := lifted.setdefault(state[spec.target], node)) is not node:  # it is tied
                node.replace_all_uses_with(first)
                written |= {first} if node in written else set()
                new |= {first: new[node]} if node in new else {}
                editor.graph.erase_node(node)
    given = [node for node, spec in inputs if spec.kind == InputKind.USER_INPUT]
    editor.order_inputs(
        [
            *((n, s) for n, s in inputs if s.target is not None and s.target not in state),
            *((n, InputSpec(InputKind.USER_INPUT, _argument(n), None)) for n in lifted.values()),
            *((n, s) for n, s in inputs if s.kind == InputKind.USER_INPUT),
        ]
    )
    for node in (each for each in (*lifted.values(), *given) if each in written):
        new[node] = _write_to_a_copy(editor, node)
    updated = {name: new[node] for name, node in lifted.items() if node in new}
    batch = zip(plain.inputs, given, strict=True)
    mutated = {port.name: new[node] for port, node in batch if node in new}
    pairs = zip(editor.signature.output_specs, output.args[0], strict=True)  # type: ignore[arg-type]
    own = [(spec, node) for spec, node in pairs if spec.kind == OutputKind.USER_OUTPUT]
    results = [*map(_result, updated.values()), *own, *map(_result, mutated.values())]
    editor.signature.output_specs = [spec for spec, _ in results]
    output.args = (tuple(node for _, node in results),)
    signatures.flatten_calls(editor)
    method = Method.with_distinct_ports(
        editor.finish(),
        [*(Port(name, "state") for name in lifted), *plain.inputs],
        [
            *(Port(f"new.{name}", "update", name) for name in updated),
            *plain.outputs,
            *(Port(f"new.{name}", "mutation", name) for name in mutated),
        ],
    )
    if lifted:
        signatures.record_updates(method.program, method.updates)
    return method


def _argument(node: Node) -> TensorArgument:
    return TensorArgument(node.name)


def _result(node: Node) -> tuple[OutputSpec, Node]:
    return OutputSpec(OutputKind.USER_OUTPUT, _argument(node), None), node


def _write_to_a_copy(editor: GraphEditor, input: Node) -> Node:
    """When the program ends, the copy holds the new value."""
    users = set(input.users)
    first = next(node for node in editor.graph.nodes if node.op != "placeholder")
    copy = editor.insert(first, torch.ops.aten.clone.default, input)
    input.replace_all_uses_with(copy, users.__contains__)
    return copy
