"""Constants, common subexpressions, needless copies and dead code."""

from typing import Any

import torch
from torch.fx import Node

from decomps.core.randomness import is_random
from decomps.core.traits import same_sizes
from decomps.ir import strides
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import feeds_control_flow
from decomps.ir.tags import may_merge
from decomps.passes.simplify.constants import fold_constants

aten = torch.ops.aten
_COPIES = (
    aten.clone.default,
    aten.alias.default,
    aten.lift_fresh_copy.default,
    aten.detach.default,
)
_RESHAPES = (aten.view.default, aten.unsqueeze.default, aten.squeeze.dims)
_IDENTITY_IF_SAME_SHAPE = (
    aten.expand.default,
    aten.slice.Tensor,
    aten._to_copy.default,
    *_RESHAPES,
)
_IDENTITY_WITH_ONE = (aten.mul.Tensor, aten.mul.Scalar, aten.div.Tensor, aten.pow.Tensor_Scalar)


def _fuse_views(node: Node) -> bool:
    """Make one view of two reshapes, or of two permutations."""
    inner: Any = node.args[0] if node.args else None
    if not isinstance(inner, Node) or not may_merge(inner):
        return False
    if node.target is aten.view.default and inner.target in _RESHAPES:
        node.update_arg(0, inner.args[0])
    elif node.target is inner.target is aten.permute.default:
        node.args = (inner.args[0], [inner.args[1][dim] for dim in node.args[1]])  # type: ignore[index,union-attr]
    else:
        return False
    return True


def _source_if_identity(node: Node) -> Node | None:
    """The input of a node that changes no value."""
    if not node.args:
        return None
    source: Any = node.args[0]
    if node.target is aten.cat.default and len(source) == 1:
        return source[0]
    if node.target is aten.permute.default:
        return source if list(node.args[1]) == list(range(len(node.args[1]))) else None  # type: ignore[arg-type]
    is_scaling = node.target in _IDENTITY_WITH_ONE and isinstance(source, Node)
    if node.target in _IDENTITY_IF_SAME_SHAPE or (is_scaling and node.args[1] == 1):
        own, given = node.meta["val"], source.meta["val"]
        is_same_type = (own.dtype, own.device) == (given.dtype, given.device)
        return source if is_same_type and same_sizes(own.shape, given.shape) else None
    return source if node.target in _COPIES else None


def _is_pure(node: Node) -> bool:
    is_foreign = getattr(node.target, "namespace", "aten") != "aten"
    return not (is_random(node.target) or is_foreign or node.meta.get("unbacked_bindings"))


def _merge(editor: GraphEditor, may_restride: bool) -> set[Node]:
    seen: dict[Any, Node] = {}
    rewired: set[Node] = set()
    for node in list(editor.graph.nodes):
        if node.op != "call_function" or feeds_control_flow(node) or not may_merge(node):
            continue
        twin = None
        if may_restride:
            rewired.update([node] if _fuse_views(node) else [])
            twin = _source_if_identity(node)
        if twin is None and _is_pure(node):
            # As text, 1 differs from 1.0 and True, and 0.0 from -0.0.
            twin = seen.setdefault((node.target, repr(node.args), repr(node.kwargs)), node)
        if twin is not None and twin is not node:
            rewired.update(node.replace_all_uses_with(twin))
            node.graph.erase_node(node)
    return rewired


def simplify(editor: GraphEditor) -> None:
    """Folds constants, merges repeated work, and drops needless copies.

    The graph must be functional. If it has `as_strided`, every tensor keeps its strides.
    """
    editor.eliminate_dead_code()
    may_restride = not any("as_strided" in str(node.target) for node in editor.graph.nodes)
    rewired = (fold_constants(editor) if may_restride else set()) | _merge(editor, may_restride)
    editor.eliminate_dead_code()
    editor.drop_unused_constants()
    strides.restride(editor, rewired)
    strides.copy_expanded_int32_indices(editor)
    strides.separate_outputs(editor)
