"""Buffers that `run_decompositions` cannot update as they were exported."""

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.export.graph_signature import InputKind
from torch.fx import Node

from decomps.ir.editor import GraphEditor
from metas.ops.aten.quantisation import OBSERVER_STATE, is_unused_observer
from metas.schemas import bind

aten = torch.ops.aten
_OBSERVERS = (
    aten.fused_moving_avg_obs_fake_quant.default,
    aten._fused_moving_avg_obs_fq_helper.default,
)


def _buffers(editor: GraphEditor) -> dict[Node, Tensor]:
    found = {n: editor.state(spec) for n, spec in editor.inputs() if spec.kind == InputKind.BUFFER}
    return {node: tensor for node, tensor in found.items() if tensor is not None}


def size_observers(editor: GraphEditor) -> None:
    """Gives its channels to an observer that has not run. Its kernel would resize the buffers."""
    buffers, sized = _buffers(editor), dict[Tensor, Tensor]()
    for node in (node for node in editor.graph.nodes if node.target in _OBSERVERS):
        call = bind(node.target, node.args, node.kwargs)  # type: ignore[arg-type]
        if is_unused_observer(call["running_min"].meta["val"], call["per_row_fake_quant"]):
            channels = [int(call["self"].meta["val"].shape[call["ch_axis"]])]
            for name, value in OBSERVER_STATE.items():
                if (old := buffers.get(call[name])) is not None:
                    sized[old] = old.new_full(channels, value)
    for node, spec in editor.inputs():
        if (new := sized.get(buffers.get(node))) is not None:  # type: ignore[arg-type]
            editor.set_state(spec, new)


def _may_write(node: Node) -> bool:
    """The schemas of the norms do not declare that they update their statistics."""
    op = node.target
    return isinstance(op, OpOverload) and (op._schema.is_mutable or op._opname.endswith("_norm"))


def merge_tied_buffers(editor: GraphEditor) -> None:
    """A tied buffer that is updated keeps its first name alone. Export cannot update two."""
    buffers, first = _buffers(editor), dict[Tensor, Node]()
    written = {t for node, t in buffers.items() if any(map(_may_write, node.users))}
    for node, spec in editor.inputs():
        if buffers.get(node) in written and first.setdefault(buffers[node], node) is not node:
            node.replace_all_uses_with(first[buffers[node]])
            editor.graph.erase_node(node)
            editor.signature.input_specs = [
                s for s in editor.signature.input_specs if s is not spec
            ]
            for home in (editor.state_dict, editor.constants):
                home.pop(str(spec.target), None)
