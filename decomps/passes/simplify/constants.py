"""Constant folding."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from decomps.core.traits import is_empty
from decomps.ir.constants import Constants
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import feeds_control_flow

aten = torch.ops.aten


def _is_smaller_as_an_op(node: Node) -> bool:
    """Whether storing the node's value would only make the file larger."""
    is_filled = node.target in (aten.full.default, aten.expand.default)
    return node.op == "placeholder" or (is_filled and not is_empty(node.meta["val"]))


def _bytes(value: Tensor) -> bytes:
    return bytes(value.new_empty(value.numel()).copy_(value.flatten()).view(torch.uint8).tolist())


def fold_constants(editor: GraphEditor) -> set[Node]:
    """Returns the nodes whose inputs changed."""
    known = Constants(editor)
    nodes = list(editor.graph.nodes)
    for node in nodes:
        known.visit(node)
    stored: dict[Any, Node] = {}
    rewired: set[Node] = set()
    for node in reversed(nodes):
        if node not in known or node.op == "placeholder":
            continue
        value = known[node]
        if not node.users:
            node.graph.erase_node(node)
        elif isinstance(value, int | float):
            rewired.update(node.users)
            editor.replace(node, value)
        elif isinstance(value, Tensor) and not (
            _is_smaller_as_an_op(node) or feeds_control_flow(node)
        ):
            value = value.resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
            key = (value.dtype, value.shape, _bytes(value))
            stored[key] = stored.get(key) or editor.add_constant(value)
            rewired.update(node.users)
            editor.replace(node, stored[key])
    return rewired
