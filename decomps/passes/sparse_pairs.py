"""Replacing the sparse tensors within a program by their indices and values."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind, InputSpec
from torch.fx import Node
from torch.fx.node import map_arg

from decomps.blocks.sparse import Sparse, has_sparse_layout, merged, taken_apart
from decomps.core.entry import Declined
from decomps.core.losses import LoweringError, Obstacle
from decomps.passes.programs import Draft, tensors_of
from decomps.passes.sparse_rules import MAKERS, READERS, apply_rule
from decomps.passes.splicing import emit, substitute


def _is_sparse(node: Node) -> bool:
    return any(map(has_sparse_layout, tensors_of(node)))


def has_sparse_within(draft: Draft) -> bool:
    """A program that takes or returns a sparse tensor needs the sparse kernels anyway."""
    ends = [node for node, spec in draft.inputs() if spec.kind == InputKind.USER_INPUT]
    ends += draft.module.graph.output_node().all_input_nodes
    return any(map(_is_sparse, draft.nodes())) and not any(map(_is_sparse, ends))


def to_pairs(draft: Draft) -> None:
    """A sparse parameter or buffer becomes two constants."""
    pairs: dict[Node, Sparse] = {}
    stored = {n: spec for n, spec in draft.inputs() if _is_sparse(n)}
    for node in draft.nodes():
        try:
            if node in stored:
                pairs[node] = _as_constants(draft, stored[node])
            else:
                _rewrite(draft, node, pairs)
        except Declined as reason:
            advice = "Make the tensor dense before this op, with `to_dense()`"
            raise LoweringError(Obstacle.at(node, str(reason), advice)) from None
    for node in reversed(pairs):
        node.graph.erase_node(node)
    for spec in stored.values():
        draft.signature.input_specs.remove(spec)
        for home in (draft.state_dict, draft.constants):
            home.pop(str(spec.target), None)


def _as_constants(draft: Draft, spec: InputSpec) -> Sparse:
    tensor = draft.state(spec)
    assert tensor is not None
    parts = taken_apart(tensor)
    indices, values = map(draft.add_constant, (parts.indices, parts.values))
    return parts._replace(indices=indices, values=values)  # type: ignore[arg-type]


def _rewrite(draft: Draft, node: Node, pairs: dict[Node, Sparse]) -> None:
    name = getattr(node.target, "_opname", str(node.target))
    if name not in MAKERS and not any(each in pairs for each in node.all_input_nodes):
        if _is_sparse(node):
            raise Declined(f"the sparse tensor that `{name}` gives has no dense form here")
        return
    if name == "_assert_tensor_metadata":
        node.graph.erase_node(node)
        return
    source: Any = node.args[0]
    if name in READERS and pairs[source].is_coalesced:
        pairs[source] = emit(draft, node, {}, merged, pairs[source])
    args, kwargs = map_arg((node.args, node.kwargs), lambda each: pairs.get(each, each))  # type: ignore[arg-type,return-value]
    result = emit(draft, node, {}, functools.partial(apply_rule, name), args, dict(kwargs))
    if isinstance(result, Sparse):
        pairs[node] = result
        return
    if name in READERS:
        _require_same_entries(node.meta["val"], result.meta["val"])
    substitute(node, result)


def _require_same_entries(assumed: Tensor, found: Tensor) -> None:
    """The rest of the graph was traced with the symbol that export gave the number of entries."""
    for old, new in zip(assumed.shape, found.shape, strict=True):
        if isinstance(old, int) and not (isinstance(new, int) and new == old):
            cause = "export took a sparse tensor to have no entries"
            raise Declined(f"{cause}: import decomps before exporting")
        torch._check(old == new)
