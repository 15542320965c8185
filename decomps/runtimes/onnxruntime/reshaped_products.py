"""Protecting the reshapes around a matrix product from the ONNX optimiser.

The optimiser drops them whenever the sources of the reshapes broadcast to the right shape, even
if they then pair other matrices: as (batch, heads, n, k) and (batch, k, m) do with as many heads as
samples.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import Node

from decomps.ir import GraphEditor, op_name

aten = torch.ops.aten
Shape = Sequence[int]
_PRODUCTS = (aten.mm.default, aten.bmm.default, aten.matmul.default)


def _only_reshapes(node: Node) -> bool:
    """By the time that the optimiser looks, copies and redundant casts are gone."""
    name = op_name(node)
    if name in ("expand", "_to_copy", "slice"):
        own, given = node.meta["val"], node.all_input_nodes[0].meta["val"]
        return own.dtype == given.dtype and str(own.numel()) == str(given.numel())
    return name in ("view", "reshape", "flatten", "squeeze", "unsqueeze", "clone", "alias")


def _static(nodes: Iterator[Node]) -> set[Shape]:
    shapes = (node.meta["val"].shape for node in nodes)
    return {tuple(shape) for shape in shapes if all(isinstance(size, int) for size in shape)}


def _sources(node: Node) -> Iterator[Node]:
    yield node
    if _only_reshapes(node):
        yield from _sources(node.all_input_nodes[0])


def _reshapes_of(node: Node) -> Iterator[Node]:
    for user in filter(_only_reshapes, node.users):
        yield user
        yield from _reshapes_of(user)


def _result(left: Shape, right: Shape) -> Shape | None:
    """The shape that the optimiser expects of their product."""
    if not (left and right) or left[-1] != right[-min(2, len(right))]:
        return None
    batches = list(itertools.zip_longest(left[-3::-1], right[-3::-1], fillvalue=1))[::-1]
    if any(a != b and 1 not in (a, b) for a, b in batches):
        return None
    return *map(max, batches), *left[-2:-1], *(right[-1:] if len(right) > 1 else ())


def _pairing(left: Shape, right: Shape) -> tuple[Any, ...]:
    """The sizes of the matrices, and the row and the matrix that make each row of the result."""
    rows, matrices = (torch.arange(torch.Size(s).numel()).view(s) for s in (left[:-1], right[:-2]))
    pairs = torch.broadcast_tensors(rows, matrices[..., None])
    return left[-1], right[-1], *(each.flatten().tolist() for each in pairs)


def _would_go_wrong(product: Node) -> bool:
    operands: Any = product.args
    own: Any = [tuple(each.meta["val"].shape) for each in operands]
    if not all(isinstance(size, int) for shape in own for size in shape):
        return False
    results = _static(_reshapes_of(product))
    candidates = itertools.product(*(_static(_sources(each)) for each in operands))
    # The runtime's kernel is wrong for a transposed matrix times a vector.
    is_transposed = any(op_name(each) == "permute" for each in list(_sources(operands[0]))[1:])
    return any(
        (is_transposed and len(right) == 1) or _pairing(left, right) != _pairing(*own)
        for left, right in candidates
        if _result(left, right) in results
    )


def protect_reshaped_products(editor: GraphEditor) -> None:
    """Negates an operand twice where the ONNX optimiser would drop reshapes that it needs."""
    for node in editor.nodes():
        if node.target in _PRODUCTS and _would_go_wrong(node):
            negative = editor.insert(node, aten.neg.default, node.args[0])
            node.update_arg(0, editor.insert(node, aten.neg.default, negative))
