"""Attention whose keys and values are repeated for each head of a group."""

from typing import Any

import torch
from torch.fx import Node

from decomps.core.traits import same_sizes
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import named_arguments, op_name

ATTENTION = torch.ops.aten.scaled_dot_product_attention.default


def _shape(node: Node) -> list[Any]:
    return list(node.meta["val"].shape)


def _without_idle_ops(node: Any) -> Any:
    idle = ("slice", "alias", "contiguous")
    while op_name(node) in idle and same_sizes(_shape(node), _shape(node.args[0])):
        node = node.args[0]
    return node


def _unrepeated(node: Node) -> Node | None:
    """The `x` of `x[:, :, None].expand(b, h, n, s, d).reshape(b, h * n, s, d)`."""
    chain = [_without_idle_ops(node)]
    for names in (("reshape", "view", "flatten"), ("expand",), ("unsqueeze",)):
        if op_name(chain[-1]) not in names:
            return None
        chain.append(_without_idle_ops(chain[-1].args[0]))
    merged, expanded, single, source = map(_shape, chain)
    if len(source) != 4 or len(expanded) != 5:
        return None
    batch, heads, *rest = source
    wanted = (
        [batch, heads * (n := expanded[2]), *rest],
        [batch, heads, n, *rest],
        [batch, heads, 1, *rest],
    )
    return chain[-1] if all(map(same_sizes, (merged, expanded, single), wanted)) else None


def _may_change_before(node: Node, call: Node) -> bool:
    """The repetition is a copy, which a later write to its source does not reach."""
    while node is not call and not getattr(
        getattr(node.target, "_schema", None), "is_mutable", False
    ):
        node = node.next
    return node is not call


def group_attention_heads(editor: GraphEditor) -> None:
    """Lets attention share its keys and values among heads, where a model has repeated them."""
    for node in [each for each in editor.nodes() if each.target is ATTENTION]:
        named = named_arguments(node)
        key, value = _unrepeated(named["key"]), _unrepeated(named["value"])
        if key is None or value is None or not same_sizes(_shape(key)[:2], _shape(value)[:2]):
            continue
        fits = same_sizes(_shape(named["query"])[:-2], _shape(named["key"])[:2])
        if (
            fits
            and len(node.args) >= 3
            and not _may_change_before(min(map(_without_idle_ops, node.args[1:3])), node)
        ):
            node.args = (named["query"], key, value, *node.args[3:])
            node.kwargs = {**node.kwargs, "enable_gqa": True}
