"""Finding the calls that only a `dense_to_jagged` uses, and rewriting them to skip the padding."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import GraphModule, Node

from decomps.inductor.codegen import stock
from decomps.inductor.policy import hint
from decomps.inductor.unpadding import ops
from decomps.inductor.unpadding.rules import (
    Rule,
    are_equal,
    argument,
    example,
    is_alias,
    rule_for,
    shares_memory,
    tensor_inputs,
)
from metas.checks import guard_or_false

_DTYPES = (torch.float32, torch.bfloat16)
_REPLACED = ("fbgemm::dense_to_jagged", "fbgemm::jagged_to_padded_dense", "aten::bmm")
_PADDING_FOR_PRODUCTS = 2
"""Our loops beat a padded `bmm` once there are this many padded rows for each value."""


@dataclasses.dataclass(frozen=True)
class _Padding:
    node: Node
    values: Node
    length: Any
    fill: float


def _op_name(node: Node) -> str:
    return str(node.target).removesuffix(".default") if node.op == "call_function" else ""


def _padding(node: Node, offsets: Node) -> _Padding | None:
    """If `node` pads a matrix of values by these offsets."""
    values: Any = argument(node, 0, "values")
    if _op_name(node) == "fbgemm.jagged_to_padded_dense":
        levels, lengths = argument(node, 1, "offsets"), argument(node, 2, "max_lengths")
        fill = argument(node, 3, "padding_value", 0)
    elif _op_name(node) == "fbgemm.jagged_2d_to_dense":
        levels, lengths = [argument(node, 1, "offsets")], [argument(node, 2, "max_sequence_length")]
        fill = 0
    else:
        return None
    is_plain = isinstance(lengths, tuple | list) and isinstance(fill, int | float)
    if not is_plain or [*levels] != [offsets] or example(values).ndim != 2:
        return None
    return _Padding(node, values, lengths[0], float(fill))


def _may_change(offsets: Node, nodes: list[Node]) -> bool:
    if not example(offsets).is_inference() and example(offsets)._version == 0:
        return False
    others = (node for node in nodes if not _op_name(node).startswith("fbgemm."))
    return any(shares_memory(each, offsets) for node in others for each in tensor_inputs(node))


class _Region:
    """The calls between the first padding by some offsets, and the `dense_to_jagged` at `end`."""

    def __init__(self, first: _Padding, span: list[Node], end: Node, offsets: Node) -> None:
        self.first, self.end, self.offsets = first, end, offsets
        self.dense: Node = argument(end, 0, "dense")
        self.rules = {end: Rule({self.dense: (example(self.dense).ndim, 1)})}
        self.paddings: dict[Node, _Padding] = {}
        for node in reversed(span):
            self._admit(node)
        for node in span:
            # A view of a tensor that stays would miss what is written to that tensor later.
            is_view = node in self.rules and is_alias(node)
            if is_view and not all(map(self._is_rows, self.rules[node].operands)):
                del self.rules[node]

    def _is_rows(self, node: Node) -> bool:
        return node in self.rules or node in self.paddings

    def _admit(self, node: Node) -> None:
        needs = {self.rules[u].operands.get(node) if u in self.rules else None for u in node.users}
        if len(needs) != 1 or (need := needs.pop()) is None:
            return
        (rank, axis), tensor, dense = need, example(node), example(self.dense)
        if tensor.ndim != rank or not are_equal(
            (tensor.shape[0], dense.shape[0]), (tensor.shape[axis], dense.shape[1])
        ):
            return
        if padding := _padding(node, self.offsets):
            counts = (example(padding.values).shape[0], example(self.first.values).shape[0])
            if axis == 1 and are_equal(counts):
                self.paddings[node] = padding
        elif rule := rule_for(node, axis):
            self.rules[node] = rule

    def pays(self) -> bool:
        multiplies = any(rule.multiplies for rule in self.rules.values())
        padded, values = (
            math.prod(example(self.dense).shape[:2]),
            example(self.first.values).shape[0],
        )
        factor = _PADDING_FOR_PRODUCTS if multiplies else 1
        return len(self.rules) > 1 and hint(padded) >= factor * hint(values)

    def rewrite(self) -> None:
        """Each call stays where it was, so under the same autocast and with the same gradients."""
        graph, first = self.end.graph, self.first

        def before(node: Node, function: Any, *args: Any) -> Node:
            with graph.inserting_before(node):
                return graph.call_function(function, args)

        places = before(first.node, ops.places_of, first.values, self.offsets, first.length)
        count = before(first.node, torch.ops.aten.sym_size.int, first.values, 0)
        total = argument(self.end, 2, "total_L")
        for node, rule in self.rules.items():
            rows = {
                each: each if self._is_rows(each) else before(node, ops.rows_of, each, *at, places)
                for each, at in rule.operands.items()
            }
            if node is self.end:
                _replace_call(node, ops.to_jagged, rows[self.dense], self.offsets, total, places)
            elif rule.instead:
                _replace_call(node, *rule.instead(rows, count, places))
            else:
                for each, its_rows in rows.items():
                    node.replace_input_with(each, its_rows)
        for node, padding in self.paddings.items():
            _replace_call(
                node, ops.as_if_padded, padding.values, self.offsets, padding.fill, places
            )
        for node in {*self.rules, *self.paddings} - {self.end}:
            del node.meta["example_value"]


def _replace_call(node: Node, function: Any, *args: Any) -> None:
    node.op, node.target, node.args, node.kwargs = "call_function", function, args, {}


def _region_before(end: Node) -> _Region | None:
    dense, levels = example(argument(end, 0, "dense")), argument(end, 1, "x_offsets")
    if not (isinstance(dense, Tensor) and dense.ndim == 3 and dense.dtype in _DTYPES):
        return None
    if not (isinstance(levels, tuple | list) and len(levels) == 1 and stock.generates_cpp([dense])):
        return None
    nodes = [node for node in end.graph.nodes if node < end]
    for place, node in enumerate(nodes):
        first = _padding(node, levels[0])
        if first and are_equal(*zip(example(node).shape[:2], dense.shape[:2], strict=True)):
            sizes = (*dense.shape[:2], example(first.values).shape[0])
            is_safe = all(guard_or_false(size > 1) for size in sizes)
            if is_safe and not _may_change(levels[0], nodes[place:]):
                return _Region(first, nodes[place:], end, levels[0])
    return None


def skip_padded_rows(module: GraphModule, reserved: Collection[OpOverload] = ()) -> None:
    """Rewrite from the last `dense_to_jagged` to the first, as rewritten calls lose their examples.

    `reserved` are the ops that the user keeps, or has entries for.
    """
    if any(op.name().startswith(_REPLACED) for op in reserved):
        return
    ends = [node for node in module.graph.nodes if _op_name(node) == "fbgemm.dense_to_jagged"]
    for end in reversed(ends):
        if (region := _region_before(end)) and region.pays():
            region.rewrite()
            module.recompile()
