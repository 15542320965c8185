"""Keeping a program clear of the ONNX optimiser's rewrites whose conditions are too wide."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from decomps.ir import GraphEditor, contiguous_copy, named_arguments, op_name
from decomps.runtimes.onnxruntime.small_constants import NEUTRAL, constants_of

aten = torch.ops.aten
_LIMITS = ("clamp", "hardtanh", "relu", "maximum", "minimum")
_POOLS = (
    *("max_pool2d", "max_pool2d_with_indices", "max_pool3d_with_indices"),
    *("avg_pool1d", "avg_pool2d", "avg_pool3d"),
)


def _producer(node: Node, known: dict[Any, Any]) -> Node:
    """The node that is left once the optimiser has dropped `x * 1`, `x + 0` and their kin."""
    while op_name(node) in (*NEUTRAL, "constant_pad_nd", "expand", "slice", "repeat"):
        varying = [each for each in node.all_input_nodes if each not in known]
        if len(varying) != 1 or (op_name(node) == "constant_pad_nd" and any(node.args[1])):  # type: ignore[arg-type]
            break
        others = (known.get(each, each) for each in node.args[:2] if each is not varying[0])
        neutral = NEUTRAL.get(op_name(node))
        if neutral is not None and not all(torch.as_tensor(n).eq(neutral).all() for n in others):
            break
        node = varying[0]
    return node


def _hide_operand(editor: GraphEditor, node: Node, operand: Node) -> None:
    """No rule sees through this pair of views, and neither copies anything."""
    wider = editor.insert(node, aten.unsqueeze.default, operand, 0)
    node.replace_input_with(operand, editor.insert(node, aten.squeeze.dim, wider, 0))


def separate_fusions(editor: GraphEditor) -> None:
    """Separates the pairs of ops that would be merged into one that computes something else.

    Those are two limits, whose ranges may not meet or whose bounds may add dimensions; and a
    padding before a pooling, which has its own idea of what a padding holds.
    """
    known = constants_of(editor)
    for node in editor.nodes():
        for operand in node.all_input_nodes if op_name(node) in (*_LIMITS, *_POOLS) else ():
            merged = _LIMITS if op_name(node) in _LIMITS else ("constant_pad_nd",)
            if operand not in known and op_name(_producer(operand, known)) in merged:
                _hide_operand(editor, node, operand)


def separate_casts_from_products(editor: GraphEditor) -> None:
    """Through a cast, a permutation is fused into a product of unequal ranks, which crashes."""
    for node in editor.nodes():
        operands = node.all_input_nodes if op_name(node) == "matmul" else []
        if len({each.meta["val"].ndim for each in operands}) > 1:
            for each in operands:
                if op_name(each) == "_to_copy" and op_name(each.args[0]) == "permute":
                    _hide_operand(editor, node, each)


def separate_clamps(editor: GraphEditor) -> None:
    """The optimiser names a clamp's limits after its operand, so those of two clamps may clash."""
    clamped: set[Node] = set()
    for node in editor.nodes():
        if op_name(node) == "clamp":
            if (operand := node.all_input_nodes[0]) in clamped:
                _hide_operand(editor, node, operand)
            clamped.add(operand)


def copy_before_views(editor: GraphEditor) -> None:
    """Copies what is viewed: the exporter may find other strides for it."""
    for node in editor.nodes():
        source: Any = node.args[0] if node.target is aten.view.default else None
        if op_name(source) not in ("", "view", "clone"):
            node.update_arg(0, contiguous_copy(editor, node, source))


def add_to_all_rows(editor: GraphEditor) -> None:
    """Replaces an `index_put` that adds to every row in turn: the optimiser would drop its base."""
    known = constants_of(editor)
    for node in editor.nodes():
        if node.target is not aten.index_put.default:
            continue
        named = named_arguments(node)
        given = [(dim, each) for dim, each in enumerate(named["indices"]) if each is not None]
        if not named["accumulate"] or len(given) != 1 or given[0][1] not in known:
            continue
        index, size = known[given[0][1]], node.meta["val"].shape[given[0][0]]
        is_row = isinstance(size, int) and index.dtype != torch.bool and index.shape == (size,)
        if is_row and torch.equal(index.long() % size, torch.arange(size)):
            editor.replace(node, editor.trace(node, Tensor.add, named["self"], named["values"]))
