"""Constants, common subexpressions, needless copies and dead code."""

from typing import Any

import torch
from torch.fx import Node

from decomps.core.randomness import is_random
from decomps.core.traits import are_alike
from decomps.ir import strides
from decomps.ir.editor import GraphEditor, feeds_control_flow
from decomps.passes.simplify.constants import fold_constants

aten = torch.ops.aten
_COPIES = (
    aten.clone.default,
    aten.alias.default,
    aten.lift_fresh_copy.default,
    aten.detach.default,
)
_RESHAPES = (aten.view.default, aten.unsqueeze.default, aten.squeeze.dims)
_IDLE_IF_ALIKE = (aten.expand.default, aten.slice.Tensor, aten._to_copy.default, *_RESHAPES)
_IDLE_WITH_ONE = (aten.mul.Tensor, aten.mul.Scalar, aten.div.Tensor, aten.pow.Tensor_Scalar)


def _shorten(node: Node) -> bool:
    """Make one step of two views of a kind."""
    inner: Any = node.args[0] if node.args else None
    if not isinstance(inner, Node):
        return False
    if node.target is aten.view.default and inner.target in _RESHAPES:
        node.update_arg(0, inner.args[0])
    elif node.target is inner.target is aten.permute.default:
        node.args = (inner.args[0], [inner.args[1][dim] for dim in node.args[1]])  # type: ignore[index,union-attr]
    else:
        return False
    return True


def _source_if_idle(node: Node) -> Node | None:
    """The input of a node that changes no value."""
    if not node.args:
        return None
    source: Any = node.args[0]
    if node.target is aten.cat.default and len(source) == 1:
        return source[0]
    if node.target is aten.permute.default:
        return source if list(node.args[1]) == list(range(len(node.args[1]))) else None  # type: ignore[arg-type]
    is_scaling = node.target in _IDLE_WITH_ONE and isinstance(source, Node)
    if node.target in _IDLE_IF_ALIKE or (is_scaling and node.args[1] == 1):
        own, given = node.meta["val"], source.meta["val"]
        is_alike = (own.dtype, own.device) == (given.dtype, given.device)
        return source if is_alike and are_alike(own.shape, given.shape) else None
    return source if node.target in _COPIES else None


def _is_repeatable(node: Node) -> bool:
    is_foreign = getattr(node.target, "namespace", "aten") != "aten"
    return not (is_random(node.target) or is_foreign or node.meta.get("unbacked_bindings"))


def _merge(editor: GraphEditor, may_restride: bool) -> set[Node]:
    seen: dict[Any, Node] = {}
    rewired: set[Node] = set()
    for node in list(editor.module.graph.nodes):
        if node.op != "call_function" or feeds_control_flow(node):
            continue
        twin = None
        if may_restride:
            rewired.update([node] if _shorten(node) else [])
            twin = _source_if_idle(node)
        if twin is None and _is_repeatable(node):
            # As text, 1 differs from 1.0 and True, and 0.0 from -0.0.
            twin = seen.setdefault((node.target, repr(node.args), repr(node.kwargs)), node)
        if twin is not None and twin is not node:
            rewired.update(node.replace_all_uses_with(twin))
            node.graph.erase_node(node)
    return rewired


def drop_dead_code(editor: GraphEditor) -> None:
    for module in editor.modules():
        module.graph.eliminate_dead_code()
    used = {
        f"{name}.{node.target}".lstrip(".")
        for name, module in editor.module.named_modules()
        if hasattr(module, "graph")
        for node in module.graph.find_nodes(op="get_attr")
    }
    for name in [name for name, _ in editor.module.named_modules() if name and name not in used]:
        editor.module.delete_submodule(name)


def simplify(editor: GraphEditor) -> None:
    """For a functional graph. If it has `as_strided`, every tensor keeps its strides."""
    drop_dead_code(editor)
    may_restride = not any("as_strided" in str(node.target) for node in editor.module.graph.nodes)
    rewired = (fold_constants(editor) if may_restride else set()) | _merge(editor, may_restride)
    drop_dead_code(editor)
    editor.drop_unused_constants()
    strides.restride(editor, rewired)
    strides.spell_out_narrow_indices(editor)
    strides.separate_outputs(editor)
