"""The first values of updated buffers, which ExecuTorch's converter leaves out of the file."""

from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind, OutputSpec, TensorArgument

from decomps.ir import GraphEditor, carried_state

_STARTED = "lowered_started"


def start_from_first_values(editor: GraphEditor) -> None:
    """In the first call, reads a constant in place of each updated buffer that is not all zeros.

    A new buffer tells which call is the first. It starts as 0, as does all memory for buffers.
    """
    specs = dict(editor.inputs())
    values = {node: editor.state(specs[node]) for node in carried_state(editor).values()}
    firsts = {node: t for node, t in values.items() if t is not None and bool((t != 0).any())}
    if not firsts:
        return
    started = editor.add_constant(torch.zeros((), dtype=torch.int32))
    spec = dict(editor.inputs())[started]
    editor.constants[_STARTED] = editor.constants.pop(str(spec.target))
    spec.kind, spec.target, spec.persistent = InputKind.BUFFER, _STARTED, False
    editor.order_inputs(editor.inputs())
    top = next(node for node in editor.graph.nodes if node.op != "placeholder")
    for node, value in firsts.items():
        users, first = set(node.users), editor.add_constant(value.detach().clone())
        chosen = editor.trace(top, lambda s, old, new: old.where(s > 0, new), started, node, first)
        node.replace_all_uses_with(chosen, users.__contains__)
    output = editor.graph.output_node()
    results: Any = output.args[0]
    output.args = ((one := editor.trace(output, lambda s: s.clamp(min=1), started), *results),)
    update = OutputSpec(OutputKind.BUFFER_MUTATION, TensorArgument(one.name), _STARTED)
    editor.signature.output_specs.insert(0, update)
