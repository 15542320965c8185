"""Hiding `x + 1e-8` and `x * 1.000001` from an optimiser that takes them for `x`."""

from typing import Any

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind
from torch.fx import Node

from decomps.passes.constants import Constants
from decomps.passes.programs import Draft
from decomps.passes.splicing import insert, substitute

aten = torch.ops.aten
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1}
_MARGIN = {0: 1e-7, 1: 1e-4}
"""Ten times what the ONNX optimiser takes for the same number."""


def _is_near(value: Any, neutral: int) -> bool:
    if isinstance(value, Tensor):
        value = value.item() if value.ndim == 0 else None
    return isinstance(value, float) and 0 < abs(value - neutral) <= _MARGIN[neutral]


def _negated(draft: Draft, node: Node, value: Any) -> Any:
    return insert(draft, node, aten.neg.default, value) if isinstance(value, Node) else -value


def _rewrite(draft: Draft, node: Node, name: str, x: Node, number: Any) -> Node:
    """The optimiser looks only at 0-D numbers. Else -(x * -c) and c - -x, which round alike."""
    like = node.meta["val"]

    def filled(shape: list[int], value: float) -> Node:
        options = {"dtype": like.dtype, "device": like.device}
        return insert(draft, node, aten.full.default, shape, value, **options)

    dtypes = {each.meta["val"].dtype for each in (node, *node.all_input_nodes)}
    if like.ndim and dtypes in ({torch.float32}, {torch.float64}):
        is_node = isinstance(number, Node)
        row = (
            insert(draft, node, aten.view.default, number, [1]) if is_node else filled([1], number)
        )
        return insert(draft, node, getattr(aten, name).Tensor, x, row)
    if name in ("mul", "div"):
        negative = insert(draft, node, node.target, x, _negated(draft, node, number))  # type: ignore[arg-type]
        return _negated(draft, node, negative)
    number = _negated(draft, node, number) if name == "sub" else number
    number = number if isinstance(number, Node) else filled([], number)
    return insert(draft, node, aten.sub.Tensor, number, _negated(draft, node, x))


def disguise(draft: Draft) -> None:
    # To the optimiser, parameters and buffers are constants too.
    known = Constants(draft)
    states = ((n, draft.state(s)) for n, s in draft.inputs() if s.kind != InputKind.USER_INPUT)
    known.update(
        {node: value.detach() for node, value in states if value is not None and value.is_cpu}
    )
    for node in draft.nodes():
        known.visit(node)
        name = getattr(node.target, "_opname", "")
        if name not in _NEUTRAL or node.kwargs or not node.meta["val"].is_floating_point():
            continue
        for x, number in (node.args[:2], node.args[1::-1])[: 2 if name in ("add", "mul") else 1]:
            value = known.get(number) if isinstance(number, Node) else number
            if isinstance(x, Node) and _is_near(value, _NEUTRAL[name]):
                result = _rewrite(draft, node, name, x, number)
                known.update({result: known[node]} if node in known else {})
                substitute(node, result)
                break
