"""Unrolling the loops of a program, where their number of steps is known."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from decomps.ir.constants import Constants
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import is_loop


def _body(reference: Any) -> GraphModule:
    return getattr(reference.graph.owning_module, reference.target)


def _while(editor: GraphEditor, loop: Node, known: Constants, limit: int) -> Any:
    """The final state, if constants alone decide the condition at every step."""
    condition, body, state, given = loop.args
    start = seen = loop.prev
    for _ in range(limit + 1):
        goes_on = editor.trace(loop, _body(condition), *state, *given)  # type: ignore[misc]
        while (seen := seen.next) is not loop:
            known.visit(seen)
        seen = loop.prev
        if isinstance(goes_on, Node) and goes_on not in known:
            break
        if not bool(known[goes_on] if isinstance(goes_on, Node) else goes_on):
            return list(state)  # type: ignore[arg-type]
        state = editor.trace(loop, _body(body), *state, *given)  # type: ignore[misc]
    while loop.prev is not start:
        loop.graph.erase_node(loop.prev)
    return None


def _over_rows(editor: GraphEditor, loop: Node, limit: int) -> Any:
    """A `scan`; or a `map`, which is one that carries nothing."""
    body, *carried, rows, given = loop.args
    steps = rows[0].meta["val"].shape[0]  # type: ignore[index,union-attr]
    if not isinstance(steps, int) or not 0 < steps <= limit:
        return None

    def run(state: list[Tensor], rows: list[Tensor], given: list[Any]) -> list[Tensor]:
        outputs = []
        for step in range(steps):
            results = _body(body)(*state, *(each[step] for each in rows), *given)
            state = results[: len(state)]
            outputs.append(results[len(state) :])
        return [*state, *(torch.stack(column) for column in zip(*outputs, strict=True))]

    return editor.trace(loop, run, carried[0] if carried else [], rows, given)


def unroll_loops(editor: GraphEditor, limit: int) -> None:
    """Unrolls each loop whose number of steps is known and within the limit.

    An inner loop is reached once the outer one is unrolled.
    """
    if not any(map(is_loop, editor.nodes())):
        return
    for module in reversed(list(editor.modules())):
        known = Constants(editor)
        node = next(iter(module.graph.nodes))
        while node.op != "output":
            result, before = None, node.prev
            if is_loop(node) and "while" in str(node.target):
                result = _while(editor, node, known, limit)
            elif is_loop(node):
                result = _over_rows(editor, node, limit)
            if result is None:
                known.visit(node)
            else:
                editor.replace(node, result)
            node = (node if result is None else before).next
