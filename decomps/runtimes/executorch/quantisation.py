"""The PT2E ops that XNNPACK fuses into integer kernels."""

from collections.abc import Iterator

import torch
from torch.export.graph_signature import InputKind
from torch.fx import Node

from decomps.ir import GraphEditor, named_arguments, op_name
from decomps.runtimes import pt2e

aten = torch.ops.aten
OPS = pt2e.STATIC | pt2e.DYNAMIC
_WITH_WEIGHTS = ("linear", "conv1d", "conv2d", "conv_transpose2d", "convolution")


def _is_quantised_next(node: Node) -> bool:
    """At once, or after an activation that the kernel applies itself."""
    users = list(node.users)
    if len(users) == 1 and users[0].target in (aten.relu.default, aten.hardtanh.default):
        users = list(users[0].users)
    return all(pt2e.calls(user, "quantize_per_tensor.default") for user in users)


def _layer_parts(layer: Node, stored: set[Node]) -> set[Node]:
    """What quantises and dequantises a layer's operands, if XNNPACK has a kernel for it all."""
    if op_name(layer) not in _WITH_WEIGHTS:
        return set()
    named = named_arguments(layer)
    input, weight, bias = named["input"], named["weight"], named["bias"]
    by_channel = pt2e.calls(weight, "dequantize_per_channel")
    if not (by_channel or pt2e.calls(weight, "dequantize_per_tensor.default")):
        return set()
    if weight.args[0] not in stored or not pt2e.calls(input, "dequantize_per_tensor"):
        return set()
    is_ungrouped = named.get("groups", 1) == 1
    is_transposed = named.get("transposed", "transpose" in op_name(layer))
    if is_transposed and by_channel and not (is_ungrouped and weight.args[3] == 1):
        return set()
    if input.args[5] != torch.int8 or weight.args[0].meta["val"].dtype != torch.int8:
        return set()
    parts = {input, weight, *filter(None, [bias])}
    if pt2e.calls(input, "dequantize_per_tensor.default"):
        return parts if _is_quantised_next(layer) else set()
    chosen = {source for each in input.args[1:3] for source in each.all_input_nodes}
    is_chosen = len(chosen) == 1 and all(pt2e.calls(each, "choose_qparams") for each in chosen)
    has_kernel = by_channel and is_ungrouped and weight.meta["val"].ndim in (2, 4)
    return {*parts, *chosen, input.args[0]} if is_chosen and has_kernel else set()


def _nodes_to_decompose(editor: GraphEditor) -> Iterator[Node]:
    """Outside a layer, XNNPACK takes only int8 activations with constant parameters."""
    stored = {node for node, spec in editor.inputs() if spec.kind != InputKind.USER_INPUT}
    fused = set().union(*(_layer_parts(node, stored) for node in editor.nodes()))
    for node in editor.nodes():
        if str(node.target) in OPS and node not in fused:
            is_static = pt2e.calls(
                node, "quantize_per_tensor.default", "dequantize_per_tensor.default"
            )
            if not (is_static and node.args[5] == torch.int8 and node.args[0] not in stored):
                yield node


def decompose_unfused(editor: GraphEditor) -> None:
    """Decomposes the PT2E ops that stand outside the patterns in which XNNPACK runs them."""
    for node in list(_nodes_to_decompose(editor)):
        editor.decompose(node)
