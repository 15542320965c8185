"""Stating the checks that eager makes inside its kernels, and that a runtime's kernels may lack."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind
from torch.fx import Node

from decomps.core.target import Target
from decomps.core.traits import is_empty
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import insert_assertion, named_arguments, op_name
from metas.checks import raise_if_any

aten = torch.ops.aten
# For each op, whether a negative index counts from the end.
_ALONG_A_DIMENSION = {
    **dict.fromkeys(("gather", "scatter", "scatter_add", "scatter_reduce"), False),
    **dict.fromkeys(("index_select", "index_add", "index_copy", "index_reduce"), False),
    "index_fill": True,
}
_DIVISIONS = ("div", "floor_divide", "remainder", "fmod")


def _indices(name: str, named: dict[str, Any]) -> Iterator[tuple[Any, Node, int | None, bool]]:
    """Each index, with what it indexes, along which dimension, and whether it may be negative."""
    if name in _ALONG_A_DIMENSION:
        yield named["index"], named["self"], named["dim"], _ALONG_A_DIMENSION[name]
    elif name in ("take", "put"):
        yield named["index"], named["self"], None, True
    elif name == "embedding":
        yield named["indices"], named["weight"], 0, False
    elif name in ("index", "index_put"):
        dim = 0
        for index in named["indices"]:
            is_mask = index is not None and index.meta["val"].dtype in (torch.bool, torch.uint8)
            yield from [] if index is None or is_mask else [(index, named["self"], dim, True)]
            dim += index.meta["val"].ndim if is_mask else 1


def _unexpanded(index: Node) -> Node:
    while index.target in (aten.expand.default, aten.expand_as.default):
        index = index.args[0]  # type: ignore[assignment]
    return index


def _size(editor: GraphEditor, before: Node, tensor: Node, dim: int | None) -> Any:
    value = tensor.meta["val"]
    size = value.numel() if dim is None or not value.ndim else value.shape[dim]
    if isinstance(size, int):
        return size
    read = (aten.sym_numel.default, tensor) if dim is None else (aten.sym_size.int, tensor, dim)
    return editor.insert(before, *read)


def _is_in_range(index: Node, source: Node, dim: int | None) -> bool:
    """Whether the index is what `argmax`, `sort` or their kin give for a tensor of that size."""
    is_second = index.target is operator.getitem and index.args[1] == 1
    maker: Any = index.args[0] if is_second else index
    makers = ("sort", "topk", "max", "min") if is_second else ("argmax", "argmin", "argsort")
    if op_name(maker) not in makers or dim is None:
        return False
    named, shape = named_arguments(maker), source.meta["val"].shape
    if named.get("dim") is None or not shape or not named["self"].meta["val"].ndim:
        return False
    return str(named["self"].meta["val"].shape[named["dim"]]) == str(shape[dim])


def _require_indices_in_range(editor: GraphEditor, node: Node, name: str) -> None:
    def require(index: Tensor, size: Any, may_be_negative: bool) -> None:
        is_outside = (index < (-size if may_be_negative else 0)) | (index >= size)
        raise_if_any(is_outside, f"{name}: index out of range")

    if name == "one_hot" and (classes := named_arguments(node)["num_classes"]) != -1:
        editor.trace(node, require, node.args[0], classes, False)
    for index, source, dim, may_be_negative in _indices(name, named_arguments(node)):
        if not (is_empty(index.meta["val"]) or _is_in_range(index, source, dim)):
            size = _size(editor, node, source, dim)
            editor.trace(node, require, _unexpanded(index), size, may_be_negative)


def _require_a_divisor(editor: GraphEditor, node: Node) -> None:
    """The division itself gets a 1, since a processor ends the process for an integer 0."""

    def checked(divisor: Tensor) -> Tensor:
        raise_if_any(divisor == 0, "division by zero")
        return torch.where(divisor == 0, torch.ones_like(divisor), divisor)

    result, divisor = node.meta["val"], node.args[1]
    is_whole = not (result.is_floating_point() or result.is_complex() or is_empty(result))
    if is_whole and isinstance(divisor, Node) and isinstance(divisor.meta["val"], Tensor):
        node.update_arg(1, editor.trace(node, checked, divisor))


def check_operands(editor: GraphEditor) -> None:
    """Adds run-time checks of indices and of integer divisors.

    It must run before the decompositions, whose own indices need no check.
    """
    for node in editor.nodes():
        if getattr(node.target, "namespace", None) == "aten":
            name = node.target._opname.removesuffix("_")  # type: ignore[union-attr]
            _require_indices_in_range(editor, node, name)
            if name in _DIVISIONS:
                _require_a_divisor(editor, node)


def declare_fixed_sizes(editor: GraphEditor) -> None:
    """Makes a size static if export has fixed it. A converter would let any size through."""

    def is_fixed(size: Any) -> bool:
        return not isinstance(size, int) and size.node.expr.is_number

    for node, _ in editor.inputs():
        if isinstance(value := node.meta.get("val"), Tensor) and any(map(is_fixed, value.shape)):
            layout = value.shape, value.stride()
            plain = ([int(n) if is_fixed(n) else n for n in each] for each in layout)
            node.meta["val"] = value.new_empty_strided(*plain)


def check_sizes(editor: GraphEditor, target: Target) -> None:
    """Adds run-time checks that each dynamic size of an input lies within its bounds.

    Export and lowering rely on those, as when a loop is unrolled up to the upper one.
    """
    first = next(node for node in editor.graph.nodes if node.op != "placeholder")
    unchecked = dict(editor.ranges)
    for node, spec in editor.inputs():
        is_given = spec.kind == InputKind.USER_INPUT and isinstance(node.meta.get("val"), Tensor)
        for dim, size in enumerate(node.meta["val"].shape if is_given else ()):
            if isinstance(size, int) or (span := unchecked.pop(size.node.expr, None)) is None:
                continue
            read, subject = (aten.sym_size.int, node, dim), f"size {dim} of {node.name} must be"
            if span.lower > 2:  # export traces as if every size were at least 2, but allows less
                holds = editor.insert(
                    first, operator.ge, editor.insert(first, *read), int(span.lower)
                )
                insert_assertion(first, holds, f"{subject} at least {span.lower}")
            if span.upper.is_Integer and not target.plans_memory:  # or a larger input does not fit
                holds = editor.insert(
                    first, operator.le, editor.insert(first, *read), int(span.upper)
                )
                insert_assertion(first, holds, f"{subject} at most {span.upper}")
