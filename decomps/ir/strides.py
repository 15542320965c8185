"""Strides mean nothing to a runtime, but a program must also run in torch, where they do."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import is_contiguous_or_false
from torch.fx import Node

from decomps.core.traits import same_sizes
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import is_control_flow, named_arguments, tensors_of

aten = torch.ops.aten
STRIDED = (aten.as_strided.default, aten.as_strided_copy.default)


def _viewed(node: Node) -> Node | None:
    step: Any = node.args[0] if node.target is operator.getitem else node
    return step.args[0] if getattr(step.target, "is_view", False) else None


def base_of(node: Node) -> Node:
    """The node that made the memory which `node` may be a view of."""
    while (source := _viewed(node)) is not None:
        node = source
    return node


def _sharing_base(node: Node) -> Node:
    """As `base_of`, but `reshape` and its kin may have copied, and a view may change the dtype."""
    while (source := _viewed(node)) is not None:
        own, other = node.meta["val"], source.meta["val"]
        if own.untyped_storage() is not other.untyped_storage() or own.dtype != other.dtype:
            break
        node = source
    return node


def read_from_bases(editor: GraphEditor) -> None:
    """Points each `as_strided` at the base of its view, whose storage a lowered view lacks."""
    for node in editor.nodes():
        if node.target in STRIDED:
            named = named_arguments(node)
            view, offset = named["self"], named["storage_offset"]
            if (base := _sharing_base(view)) is view:
                continue
            if offset is None and not isinstance(offset := view.meta["val"].storage_offset(), int):
                offset = editor.insert(node, aten.sym_storage_offset.default, view)
            node.args, node.kwargs = (base, named["size"], named["stride"], offset), {}


def contiguous_copy(editor: GraphEditor, before: Node, source: Node) -> Node:
    """A new node that copies `source` into contiguous memory."""
    return editor.insert(before, aten.clone.default, source, memory_format=torch.contiguous_format)


def _layout(node: Node) -> list[Any]:
    return [size for t in tensors_of(node) for size in (*t.shape, *t.stride())]


def _reshapes_a_broadcast(node: Node) -> bool:
    """A fake tensor may allow a `view` of an expanded tensor, where a real one does not."""
    if node.target is not aten.view.default:
        return False
    strides = node.all_input_nodes[0].meta["val"].stride()
    return any(isinstance(stride, int) and stride == 0 for stride in strides)


def restride(editor: GraphEditor, rewired: set[Node]) -> None:
    """Infer the strides again after `rewired` got new inputs, and copy where a `view` needs it."""
    copies: dict[Node, Node] = {}
    for node in list(editor.graph.nodes):
        is_settled = is_control_flow(node) or node.meta.get("unbacked_bindings")
        if node not in rewired or node.op != "call_function" or is_settled or not tensors_of(node):
            continue
        before = _layout(node)
        try:
            node.meta["val"] = editor.infer(node)
            needs_copy = _reshapes_a_broadcast(node)
        except (RuntimeError, ValueError):
            if not (needs_copy := getattr(node.target, "is_view", False)):
                raise
        if needs_copy:
            source: Any = node.args[0]
            copies[source] = copies.get(source) or contiguous_copy(editor, node, source)
            node.update_arg(0, copies[source])
            node.meta["val"] = editor.infer(node)
        node.meta.pop("tensor_meta", None)
        if not same_sizes(_layout(node), before):
            rewired.update(node.users)


def copy_expanded_int32_indices(editor: GraphEditor) -> None:
    """The CPU's kernels read an expanded int32 index as if it were int64."""
    for node in list(editor.graph.nodes):
        if node.target in (aten.gather.default, aten.scatter_add.default, aten.scatter_reduce.two):
            index: Any = node.args[2]
            value = index.meta["val"]
            if value.dtype == torch.int32 and not is_contiguous_or_false(value):
                node.update_arg(2, contiguous_copy(editor, node, index))


def _copied_as_real(editor: GraphEditor, before: Node, source: Node) -> Node:
    """A target may know complex numbers only as its inputs and outputs."""
    if source.target is not aten.view_as_complex.default:
        return contiguous_copy(editor, before, source)
    pairs = contiguous_copy(editor, before, source.all_input_nodes[0])
    return editor.insert(before, aten.view_as_complex.default, pairs)


def separate_outputs(editor: GraphEditor) -> None:
    """No output shares memory with an input, or with another output."""
    output = editor.graph.output_node()
    taken: set[Node] = set()
    results: list[Any] = list(output.args[0])  # type: ignore[arg-type]
    for i, result in enumerate(results):
        if isinstance(result, Node) and isinstance(result.meta.get("val"), Tensor):
            base = base_of(result)
            if base.op == "placeholder" or base in taken:
                results[i] = _copied_as_real(editor, output, result)
            taken.add(base)
    output.args = (tuple(results),)
