"""Writing a few rows of a large state without copying the rest."""

from typing import Any

import torch
from torch import Tensor

from decomps.ir import GraphEditor, named_arguments, updates_of

aten = torch.ops.aten


def _scattered(x: Tensor, dim: int, index: Tensor, values: Tensor) -> Tensor:
    shape = [*x.shape[:dim], index.shape[0], *x.shape[dim + 1 :]]
    index = index.where(index >= 0, index + x.shape[dim]).long()
    index = index.view(-1, *[1] * (x.ndim - 1 - dim)).expand(shape)
    return x.scatter(dim, index, values.expand(shape))


def scatter_into_state(editor: GraphEditor) -> None:
    """Writes along an inner dimension of the state, as into a KV cache, with one `scatter`.

    For `index_put`, the exporter would transpose the whole cache twice.
    """
    state = set(updates_of(editor).values())
    for node in editor.graph.find_nodes(op="call_function", target=aten.index_put.default):
        named = named_arguments(node)
        base: Any = named["self"]
        while base.target is aten.clone.default:
            base = base.args[0]
        given = [(dim, each) for dim, each in enumerate(named["indices"]) if each is not None]
        if base not in state or named["accumulate"] or len(given) != 1:
            continue
        ((dim, index),) = given
        value, values = index.meta["val"], named["values"].meta["val"]
        is_list = value.ndim == 1 and value.dtype in (torch.int64, torch.int32)
        if dim and is_list and values.ndim <= node.meta["val"].ndim:
            editor.replace(node, editor.trace(node, _scattered, base, dim, index, named["values"]))
