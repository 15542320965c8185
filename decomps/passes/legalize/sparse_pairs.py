"""Replacing the sparse tensors within a program by their indices and values."""

import functools
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind, InputSpec
from torch.fx import Node
from torch.fx.node import map_arg

from decomps.blocks.sparse import Sparse, from_sparse_tensor, has_sparse_layout, merged
from decomps.core.diagnostics import Declined, LeftoverWarning, LoweringError, Obstacle
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import tensors_of
from decomps.passes.legalize.sparse_rules import CONSTRUCTORS, NEEDS_MERGED, apply_rule


def _is_sparse(node: Node) -> bool:
    return any(map(has_sparse_layout, tensors_of(node)))


def _has_sparse_within(editor: GraphEditor) -> bool:
    """A program that takes or returns a sparse tensor needs the sparse kernels anyway."""
    ends = [node for node, spec in editor.inputs() if spec.kind == InputKind.USER_INPUT]
    ends += editor.graph.output_node().all_input_nodes
    return any(map(_is_sparse, editor.nodes())) and not any(map(_is_sparse, ends))


def replace_sparse_tensors(editor: GraphEditor, required: bool) -> None:
    """Replaces the sparse tensors within a program by their indices and values.

    Unless that is `required`, a program for which it fails stays on torch's sparse kernels.
    """
    if not _has_sparse_within(editor):
        return
    editor.reset(original := editor.finish())
    try:
        _to_pairs(editor)
    except LoweringError as error:
        if required:
            raise
        warnings.warn(f"the sparse tensors stay: {error}", LeftoverWarning, stacklevel=4)
        editor.reset(original)


def _to_pairs(editor: GraphEditor) -> None:
    """A sparse parameter or buffer becomes two constants."""
    pairs: dict[Node, Sparse] = {}
    stored = {n: spec for n, spec in editor.inputs() if _is_sparse(n)}
    for node in editor.nodes():
        try:
            if node in stored:
                pairs[node] = _as_constants(editor, stored[node])
            else:
                _rewrite(editor, node, pairs)
        except Declined as reason:
            advice = "Make the tensor dense before this op, with `to_dense()`"
            raise LoweringError(Obstacle.at(node, str(reason), advice)) from None
    for node in reversed(pairs):
        node.graph.erase_node(node)
    for spec in stored.values():
        editor.signature.input_specs.remove(spec)
        for home in (editor.state_dict, editor.constants):
            home.pop(str(spec.target), None)


def _as_constants(editor: GraphEditor, spec: InputSpec) -> Sparse:
    tensor = editor.state(spec)
    assert tensor is not None
    parts = from_sparse_tensor(tensor)
    indices, values = map(editor.add_constant, (parts.indices, parts.values))
    return parts._replace(indices=indices, values=values)  # type: ignore[arg-type]


def _rewrite(editor: GraphEditor, node: Node, pairs: dict[Node, Sparse]) -> None:
    name = getattr(node.target, "_opname", str(node.target))
    if name not in CONSTRUCTORS and not any(each in pairs for each in node.all_input_nodes):
        if _is_sparse(node):
            raise Declined(f"the sparse tensor that `{name}` gives has no dense form here")
        return
    if name == "_assert_tensor_metadata":
        node.graph.erase_node(node)
        return
    source: Any = node.args[0]
    if name in NEEDS_MERGED and pairs[source].is_coalesced:
        pairs[source] = editor.trace(node, merged, pairs[source])
    args, kwargs = map_arg((node.args, node.kwargs), lambda each: pairs.get(each, each))  # type: ignore[arg-type,return-value]
    result = editor.trace(node, functools.partial(apply_rule, name), args, dict(kwargs))
    if isinstance(result, Sparse):
        pairs[node] = result
        return
    if name in NEEDS_MERGED:
        _require_same_entries(node.meta["val"], result.meta["val"])
    editor.replace(node, result)


def _require_same_entries(assumed: Tensor, found: Tensor) -> None:
    """The rest of the graph was traced with the symbol that export gave the number of entries."""
    for old, new in zip(assumed.shape, found.shape, strict=True):
        if isinstance(old, int) and not (isinstance(new, int) and new == old):
            cause = "export took a sparse tensor to have no entries"
            raise Declined(f"{cause}: import decomps before exporting")
        torch._check(old == new)
