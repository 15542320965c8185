"""`torch.cond` for a target without branches: both run, and `where` picks the results."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from decomps.core.diagnostics import LoweringError, Obstacle
from decomps.core.traits import same_sizes
from decomps.ir.editor import GraphEditor
from decomps.passes.legalize.assertions import ON_VALUES, condition_of, message_of
from decomps.passes.legalize.sizes import as_tensor


def _inline(editor: GraphEditor, cond: Node, branch: Any, is_skipped: Node) -> list[Node]:
    """The results of the branch. Its checks count only if it is not skipped."""

    def require(holds: Tensor, is_skipped: Tensor, text: str) -> None:
        torch.ops.aten._assert_async.msg(holds | is_skipped, text)

    body, last = getattr(cond.graph.owning_module, branch.target), cond.prev
    results = editor.trace(cond, body, *cond.args[3])  # type: ignore[misc]
    for node in [n for n in cond.graph.nodes if n.target in ON_VALUES and last < n < cond]:
        editor.trace(node, require, condition_of(editor, node), is_skipped, message_of(node))
        node.graph.erase_node(node)
    return list(results)


def _pick(is_true: Tensor, first: list[Tensor], second: list[Tensor]) -> list[Tensor]:
    return [torch.where(is_true, a, b) for a, b in zip(first, second, strict=True)]


def merge_branches(editor: GraphEditor) -> None:
    """Replaces each `cond` by both of its branches, and a choice between their results."""
    for node in editor.nodes():
        if node.target is not torch.ops.higher_order.cond:
            continue
        given = as_tensor(editor, node, node.args[0], torch.float32)
        is_true, is_false = editor.trace(
            node, lambda t: (t.reshape(()).bool(), t.reshape(()).logical_not()), given
        )
        first = _inline(editor, node, node.args[1], is_false)
        second = _inline(editor, node, node.args[2], is_true)
        for pair in zip(first, second, strict=True):
            values = [each.meta["val"] if isinstance(each, Node) else None for each in pair]
            shapes = [each.shape for each in values if isinstance(each, Tensor)]
            if len(shapes) < 2 or not same_sizes(*shapes):
                reason = (
                    "the target has no branches, and these two do not give tensors of one shape"
                )
                raise LoweringError(Obstacle.at(node, reason, "Pad their results to one shape"))
        editor.replace(node, editor.trace(node, _pick, is_true, first, second))
