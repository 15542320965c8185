"""Questions about one node of a graph."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from decomps.core.tensors import tensors_in
from metas.schemas import bind

_LOOPS = ("while_loop", "scan", "map_impl")


def tensors_of(node: Node) -> list[Any]:
    """The fake tensors that a node gives."""
    value = node.meta.get("val")
    return [value] if isinstance(value, Tensor) else tensors_in(value)


def fake_arguments(node: Node) -> tuple[Any, Any]:
    """The `args` and `kwargs` of a node, with the fake value of each input in its place."""
    return map_arg((node.args, node.kwargs), lambda each: each.meta.get("val"))


def named_arguments(node: Node) -> dict[str, Any]:
    """The arguments of an op's node, under their names in the schema, with defaults filled in."""
    return bind(node.target, node.args, node.kwargs)  # type: ignore[arg-type]


def op_name(node: Any) -> str:
    """Such as "add" for a call of `aten.add.Tensor`, and "" for anything that calls no op."""
    return getattr(getattr(node, "target", None), "_opname", "")


def is_control_flow(node: Node) -> bool:
    return isinstance(node.target, torch._ops.HigherOrderOperator)


def is_loop(node: Node) -> bool:
    return is_control_flow(node) and node.target.__name__ in _LOOPS  # type: ignore[union-attr]


def feeds_control_flow(node: Node) -> bool:
    """A loop needs the same strides in every step, and no two operands that share memory."""
    return isinstance(node.meta.get("val"), Tensor) and any(map(is_control_flow, node.users))


def insert_assertion(before: Node, holds: Node, text: str) -> None:
    """A run-time check of a condition on sizes. It is not traced, so it puts no guard on them."""
    with before.graph.inserting_before(before):
        check = before.graph.call_function(torch.ops.aten._assert_scalar.default, (holds, text))
    check.meta["val"] = None
