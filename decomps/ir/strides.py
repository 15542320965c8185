"""Strides mean nothing to a runtime, but a program must also run in torch, where they do."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import is_contiguous_or_false
from torch.fx import Node

from decomps.core.traits import are_alike
from decomps.ir.editor import GraphEditor, is_control_flow, tensors_of
from decomps.ir.splicing import infer, insert
from metas.schemas import bind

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
    """`as_strided` of a view reads the storage behind it, which a lowered view no longer has."""
    for node in editor.nodes():
        if node.target in STRIDED:
            named = bind(node.target, node.args, node.kwargs)  # type: ignore[arg-type]
            view, offset = named["self"], named["storage_offset"]
            if (base := _sharing_base(view)) is view:
                continue
            if offset is None and not isinstance(offset := view.meta["val"].storage_offset(), int):
                offset = insert(editor, node, aten.sym_storage_offset.default, view)
            node.args, node.kwargs = (base, named["size"], named["stride"], offset), {}


def contiguous_copy(editor: GraphEditor, before: Node, source: Node) -> Node:
    return insert(editor, before, aten.clone.default, source, memory_format=torch.contiguous_format)


def _layout(node: Node) -> list[Any]:
    return [size for t in tensors_of(node) for size in (*t.shape, *t.stride())]


def _reshapes_a_broadcast(node: Node) -> bool:
    """A fake tensor may allow that, where a real one does not."""
    if node.target is not aten.view.default:
        return False
    strides = node.all_input_nodes[0].meta["val"].stride()
    return any(isinstance(stride, int) and stride == 0 for stride in strides)


def restride(editor: GraphEditor, rewired: set[Node]) -> None:
    """Infer anew what follows from the nodes whose inputs changed. Copy where `view` needs it."""
    copies: dict[Node, Node] = {}
    for node in list(editor.module.graph.nodes):
        is_settled = is_control_flow(node) or node.meta.get("unbacked_bindings")
        if node not in rewired or node.op != "call_function" or is_settled or not tensors_of(node):
            continue
        before = _layout(node)
        try:
            node.meta["val"] = infer(editor, node)
            needs_copy = _reshapes_a_broadcast(node)
        except (RuntimeError, ValueError):
            if not (needs_copy := getattr(node.target, "is_view", False)):
                raise
        if needs_copy:
            source: Any = node.args[0]
            copies[source] = copies.get(source) or contiguous_copy(editor, node, source)
            node.update_arg(0, copies[source])
            node.meta["val"] = infer(editor, node)
        node.meta.pop("tensor_meta", None)
        if not are_alike(_layout(node), before):
            rewired.update(node.users)


def make_inputs_contiguous(editor: GraphEditor) -> None:
    """For a runtime that takes the strides of the example inputs for those of every input."""
    rewired: set[Node] = set()
    for node, _ in editor.inputs():
        if isinstance(value := node.meta.get("val"), Tensor) and not is_contiguous_or_false(value):
            with editor.fake_mode:
                node.meta["val"] = value.contiguous()
            rewired.update(node.users)
    if rewired:
        editor.convert_inputs(Tensor.contiguous)
        restride(editor, rewired)


def spell_out_narrow_indices(editor: GraphEditor) -> None:
    """The CPU's kernels read an expanded int32 index as if it were int64."""
    for node in list(editor.module.graph.nodes):
        if node.target in (aten.gather.default, aten.scatter_add.default, aten.scatter_reduce.two):
            index: Any = node.args[2]
            value = index.meta["val"]
            if value.dtype == torch.int32 and not is_contiguous_or_false(value):
                node.update_arg(2, contiguous_copy(editor, node, index))


def separate_outputs(editor: GraphEditor) -> None:
    """No output shares memory with an input, or with another output."""
    output = editor.module.graph.output_node()
    taken: set[Node] = set()
    results: list[Any] = list(output.args[0])  # type: ignore[arg-type]
    for i, result in enumerate(results):
        if isinstance(result, Node) and isinstance(result.meta.get("val"), Tensor):
            base = base_of(result)
            if base.op == "placeholder" or base in taken:
                results[i] = contiguous_copy(editor, output, result)
            taken.add(base)
    output.args = (tuple(results),)
