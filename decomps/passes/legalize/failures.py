"""Run-time checks for a target without assertions on tensors.

As in JAX's `checkify`, the checks become a value: the number of the last that failed, or 0. The
target's `fails_by` says what becomes of that number.
"""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from decomps.blocks.data_dependent import read_size
from decomps.core.target import Target
from decomps.core.traits import is_empty
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import insert_assertion, op_name
from decomps.ir.signatures import updates_of
from decomps.passes.legalize import assertions

aten = torch.ops.aten
_LARGE = 1 << 14
_KEEP_THEIR_OPERAND = """view view_as_complex permute clone _to_copy add sub mul div mm bmm linear
    matmul _softmax _log_softmax softmax log_softmax sigmoid tanh"""
"""Ops whose first operand no converter can leave uncomputed."""


def _error_code(editor: GraphEditor, before: Node, checks: dict[Node, int]) -> Node:
    def last_failed(conditions: list[Tensor]) -> Tensor:
        pairs = zip(conditions, checks.values(), strict=True)
        codes = [holds.logical_not().reshape(1).int() * code for holds, code in pairs]
        return torch.cat(codes).amax(0, keepdim=True) if len(codes) > 1 else codes[0]

    conditions = [assertions.condition_of(editor, node) for node in checks]
    return editor.trace(before, last_failed, conditions)


def _cost(node: Node) -> float:
    value = node.meta["val"]
    sizes = (n if isinstance(n, int) else n.node.hint or _LARGE for n in value.shape)
    return torch.inf if is_empty(value) else torch.Size(sizes).numel()


def _lacks_products(node: Node) -> bool:
    return bool(node.meta["val"].is_complex() or node.meta["val"].dtype == torch.uint64)


def _smallest_edge(output: Node, code: Node) -> tuple[Node, Node]:
    """A node, and a small operand of it that an output needs. The node comes after `code`."""
    results = [n for n in output.all_input_nodes if isinstance(n.meta.get("val"), Tensor)]
    edges = [(output, min(results, key=_cost))]
    while (node := edges[-1][1]) > code and (_cost(node) > _LARGE or _lacks_products(node)):
        source: Any = node.args[0] if node.args else None
        if op_name(node) not in _KEEP_THEIR_OPERAND.split():
            break
        if not isinstance(source, Node) or source.op != "call_function":
            break
        edges.append((node, source))
    return min(edges, key=lambda edge: (_lacks_products(edge[1]), _cost(edge[1])))


def _fail_by_index(editor: GraphEditor, module: GraphModule, code: Node) -> None:
    """The code is an index into [1]. An output is multiplied by that 1, so it is no dead code."""

    def gated(value: Tensor, code: Tensor) -> Tensor:
        one = torch.ones(1).index_select(0, code.long()).reshape(())
        if value.is_complex():
            return torch.view_as_complex(torch.view_as_real(value) * one)
        return value & (one > 0) if value.dtype == torch.bool else value * one.to(value.dtype)

    user, operand = _smallest_edge(module.graph.output_node(), code)
    user.replace_input_with(operand, editor.trace(user, gated, operand, code))


def _fail_by_assertion(editor: GraphEditor, code: Node, texts: dict[int, str]) -> None:
    following = code.next
    number = editor.trace(following, lambda t: read_size(t.long()), code)
    for failed, text in texts.items():
        insert_assertion(following, editor.insert(following, operator.ne, number, failed), text)


def _fail_by_nan(editor: GraphEditor, code: Node) -> None:
    def marked(value: Tensor, code: Tensor, old: Tensor | None) -> Tensor:
        otherwise = torch.full_like(value, torch.nan) if old is None else old
        return torch.where(code.reshape(()) == 0, value, otherwise)

    output, updates = editor.graph.output_node(), updates_of(editor)
    results: list[Any] = list(output.args[0])  # type: ignore[arg-type]
    for i, node in enumerate(results):
        if i in updates or _is_floating(node):
            results[i] = editor.trace(output, marked, node, code, updates.get(i))
    output.args = (tuple(results),)


def _is_floating(result: Any) -> bool:
    value = result.meta.get("val") if isinstance(result, Node) else None
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def _can_fail(editor: GraphEditor, module: GraphModule, target: Target) -> bool:
    results: Any = module.graph.output_node().args[0]
    results = results if isinstance(results, list | tuple) else [results]
    if target.fails_by == "nan":
        updates = updates_of(editor)
        shown = (each for i, each in enumerate(results) if i not in updates)
        return module is editor.module and any(map(_is_floating, shown))
    values = (each.meta.get("val") for each in results if isinstance(each, Node))
    return any(isinstance(each, Tensor) and not is_empty(each) for each in values)


def keep_checks(editor: GraphEditor, target: Target) -> None:
    """Turns the run-time checks into a failure that the target has."""
    pending = assertions.may_fail(editor)
    if target.fails_by == "assertion":
        pending = [node for node in pending if node.target is not aten._assert_scalar.default]
    texts = list(dict.fromkeys(map(assertions.describe, pending)))
    for module in editor.modules():
        own = [node for node in pending if node.graph is module.graph]
        if not own or not _can_fail(editor, module, target):
            continue
        checks = {node: texts.index(assertions.describe(node)) + 1 for node in own}
        code = _error_code(editor, own[-1], checks)
        if target.fails_by == "index":
            _fail_by_index(editor, module, code)
        elif target.fails_by == "assertion":
            _fail_by_assertion(
                editor, code, {i: assertions.message_of(n) for n, i in checks.items()}
            )
        else:
            _fail_by_nan(editor, code)
        for node in own:
            pending.remove(node)
            if node.target not in target.ops:
                node.graph.erase_node(node)
    assertions.record_checks(editor, texts)
    assertions.erase(editor, pending, target)
