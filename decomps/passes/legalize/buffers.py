"""Buffers that `run_decompositions` cannot update as they were exported."""

import collections

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind
from torch.fx import Node

from decomps.core.tensors import identity_of
from decomps.ir.editor import GraphEditor
from decomps.ir.writes import written_in_place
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


def merge_tied_buffers(editor: GraphEditor) -> None:
    """An updated tensor becomes one buffer. Export can update neither two names, nor a constant.

    A non-strict export has such constants if an object holds the tensors, as a static cache does.
    """
    in_place, groups = written_in_place(editor.module), collections.defaultdict(list)
    for node, spec in editor.inputs():
        if spec.kind != InputKind.PARAMETER and (tensor := editor.state(spec)) is not None:
            groups[identity_of(tensor)].append((node, spec))
    written = [own for own in groups.values() if any(node.name in in_place for node, _ in own)]
    inputs = dict(editor.inputs())
    for (first, kept), *others in written:
        if kept.kind == InputKind.CONSTANT_TENSOR:
            kept.kind, kept.persistent = InputKind.BUFFER, False
        for node, spec in others:
            node.replace_all_uses_with(first)
            editor.graph.erase_node(node)
            del inputs[node]
            for home in (editor.state_dict, editor.constants):
                home.pop(str(spec.target), None)
    if written:
        editor.order_inputs(inputs.items())
