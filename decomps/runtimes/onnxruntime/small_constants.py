"""Protecting constants near 0 and 1 from the ONNX optimiser."""

from typing import Any

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind
from torch.fx import Node

from decomps.ir import Constants, GraphEditor, op_name

aten = torch.ops.aten
NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1}
_MARGIN = {0: 1e-7, 1: 1e-4}
"""Ten times what the ONNX optimiser takes for the same number."""


def _is_near(value: Any, neutral: int) -> bool:
    if isinstance(value, Tensor):
        value = value.item() if value.ndim == 0 else None
    return isinstance(value, float) and 0 < abs(value - neutral) <= _MARGIN[neutral]


def _negated(editor: GraphEditor, node: Node, value: Any) -> Any:
    return editor.insert(node, aten.neg.default, value) if isinstance(value, Node) else -value


def _rewrite(editor: GraphEditor, node: Node, name: str, x: Node, number: Any) -> Node:
    """The optimiser looks only at 0-D constants, so use a vector of one element.

    Where that would change the shape or the dtype, use -(x * -c) or c - -x, which round alike.
    """
    like = node.meta["val"]

    def filled(shape: list[int], value: float) -> Node:
        options = {"dtype": like.dtype, "device": like.device}
        return editor.insert(node, aten.full.default, shape, value, **options)

    dtypes = {each.meta["val"].dtype for each in (node, *node.all_input_nodes)}
    if like.ndim and dtypes in ({torch.float32}, {torch.float64}):
        is_node = isinstance(number, Node)
        row = (
            editor.insert(node, aten.view.default, number, [1]) if is_node else filled([1], number)
        )
        return editor.insert(node, getattr(aten, name).Tensor, x, row)
    if name in ("mul", "div"):
        negative = editor.insert(node, node.target, x, _negated(editor, node, number))  # type: ignore[arg-type]
        return _negated(editor, node, negative)
    number = _negated(editor, node, number) if name == "sub" else number
    number = number if isinstance(number, Node) else filled([], number)
    return editor.insert(node, aten.sub.Tensor, number, _negated(editor, node, x))


def constants_of(editor: GraphEditor) -> Constants:
    """To the optimiser, parameters and buffers are constants too."""
    known = Constants(editor)
    states = ((n, editor.state(s)) for n, s in editor.inputs() if s.kind != InputKind.USER_INPUT)
    known.update(
        {node: value.detach() for node, value in states if value is not None and value.is_cpu}
    )
    for node in editor.nodes():
        known.visit(node)
    return known


def protect_small_constants(editor: GraphEditor) -> None:
    """Rewrites `x + 1e-8` and `x * 1.000001`, which the ONNX optimiser would take for `x`."""
    known = constants_of(editor)
    for node in editor.nodes():
        name = op_name(node)
        if name not in NEUTRAL or node.kwargs or not node.meta["val"].is_floating_point():
            continue
        for x, number in (node.args[:2], node.args[1::-1])[: 2 if name in ("add", "mul") else 1]:
            value = known.get(number) if isinstance(number, Node) else number
            if isinstance(x, Node) and _is_near(value, NEUTRAL[name]):
                result = _rewrite(editor, node, name, x, number)
                known.update({result: known[node]} if node in known else {})
                editor.replace(node, result)
                break
