"""Programs that take and give tensors in a flat list, as a runtime's file does."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export.graph_signature import (
    ConstantArgument,
    InputKind,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.fx import Node
from torch.utils._pytree import tree_structure

from decomps.core.tensors import tensors_in
from decomps.core.traits import is_empty
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import named_arguments, op_name
from decomps.ir.strides import separate_outputs

_UPDATES = "decomps_updates_v1"


def flat_tensors(program: ExportedProgram, args: Any, kwargs: Any) -> list[Tensor]:
    """The tensors among a call's arguments, in the order in which the program takes them."""
    names = program.call_spec.in_spec.child(1).context
    return tensors_in((args, {name: kwargs[name] for name in names}))


def input_values(program: ExportedProgram) -> list[Any]:
    """The fake values of the inputs that a caller gives."""
    nodes = zip(program.graph.nodes, program.graph_signature.input_specs, strict=False)
    return [node.meta.get("val") for node, spec in nodes if spec.kind == InputKind.USER_INPUT]


def flatten_calls(editor: GraphEditor) -> None:
    """The program is called with a flat tuple from now on, and returns one."""
    taken, given = map(len, (editor.signature.user_inputs, editor.signature.user_outputs))
    structures = tree_structure(((0,) * taken, {})), tree_structure((0,) * given)
    editor.calls = [ModuleCallEntry("", ModuleCallSignature([], [], *structures))]
    editor.example_inputs = None  # with them, torch checks guards that name the old arguments


def on_flat_tensors(program: ExportedProgram) -> ExportedProgram:
    """Without the numbers, strings and Nones among inputs and outputs, which export has fixed."""
    editor = GraphEditor(program)
    signature, output = editor.signature, editor.graph.output_node()
    kept = [
        (spec, result)
        for spec, result in zip(signature.output_specs, output.args[0], strict=True)  # type: ignore[arg-type]
        if not isinstance(spec.arg, ConstantArgument)
    ]
    signature.output_specs = [spec for spec, _ in kept]
    output.args = (tuple(result for _, result in kept),)
    inputs = editor.inputs()
    signature.input_specs = [s for _, s in inputs if not isinstance(s.arg, ConstantArgument)]
    for node, spec in inputs:
        if isinstance(spec.arg, ConstantArgument):
            editor.replace(node, spec.arg.value)
    flatten_calls(editor)
    return editor.finish()


def with_outputs(program: ExportedProgram, positions: Sequence[int]) -> ExportedProgram:
    """The flat program with only these of its outputs, in this order."""
    editor = GraphEditor(program)
    output = editor.graph.output_node()
    output.args = (tuple(output.args[0][i] for i in positions),)  # type: ignore[index]
    editor.signature.output_specs = [editor.signature.output_specs[i] for i in positions]
    flatten_calls(editor)
    return editor.finish()


def up_to(program: ExportedProgram, name: str) -> ExportedProgram | None:
    """The flat program as far as the named node. It gives the tensors that the rest would use."""
    editor = GraphEditor(program)
    graph = editor.graph
    last = next(node for node in graph.nodes if node.name == name)
    while last.next.target is operator.getitem:
        last = last.next
    live = [
        node
        for node in graph.nodes
        if node.op == "call_function" and node <= last and any(user > last for user in node.users)
    ]
    # A size comes out with the tensor that has it; an empty tensor holds nothing to compare.
    live = [n for n in live if isinstance(t := n.meta.get("val"), Tensor) and not is_empty(t)]
    if not live:
        return None
    graph.output_node().args = (tuple(live),)
    while graph.output_node().prev is not last:
        graph.erase_node(graph.output_node().prev)
    editor.signature.output_specs = [
        OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(node.name), None) for node in live
    ]
    editor.eliminate_dead_code()
    separate_outputs(editor)
    flatten_calls(editor)
    return editor.finish()


def record_updates(program: ExportedProgram, updates: Mapping[int, int]) -> None:
    """Note which output replaces which input, both counted among the user's."""
    meta = program.graph_module.meta
    meta["custom"] = {**meta.get("custom", {}), _UPDATES: [list(each) for each in updates.items()]}


def has_explicit_state(editor: GraphEditor) -> bool:
    """Whether the program takes its state as inputs: a training step, or a bundle's method."""
    return _UPDATES in editor.module.meta.get("custom", {})


def updates_of(editor: GraphEditor) -> dict[int, Node]:
    """By the position of each output that replaces a buffer, an input or state: the old value."""
    inputs, specs = editor.inputs(), editor.signature.output_specs
    by_name = {spec.target or node.name: node for node, spec in inputs}
    written = {i: by_name[spec.target] for i, spec in enumerate(specs) if spec.target in by_name}
    given = [node for node, spec in inputs if spec.kind == InputKind.USER_INPUT]
    recorded = editor.module.meta.get("custom", {}).get(_UPDATES, [])
    return written | {len(written) + output: given[input] for output, input in recorded}


def carried_state(editor: GraphEditor) -> dict[int, Node]:
    """Of the buffers and inputs that a program writes to, those that a later output depends on.

    They are given as by `updates_of`. A training batch norm's statistics are not among them.
    """
    results: Any = editor.graph.output_node().args[0]
    specs = editor.signature.output_specs
    updates = {i: old for i, old in updates_of(editor).items() if specs[i].target}
    new_values = {old: results[i] for i, old in updates.items()}
    pending, reached = [node for i, node in enumerate(results) if i not in updates], set()
    while pending and updates:
        if isinstance(node := pending.pop(), Node) and node not in reached:
            reached.add(node)
            pending += [new_values.get(node), *_operands_of_value(node)]
    return {i: old for i, old in updates.items() if old in reached}


def _operands_of_value(node: Node) -> list[Node]:
    source: Any = node.args[0] if node.target is operator.getitem else None
    if op_name(source).endswith("_norm_legit_functional") and node.args[1] in (0, 1, 2):
        named = named_arguments(source)  # only the other results depend on the statistics
        return (
            [named[key] for key in ("input", "weight", "bias")] if named["training"] else [source]
        )
    return node.all_input_nodes
