"""Putting new nodes into a graph: the trace of a function, or a single op."""

import itertools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Graph, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves, tree_map_only

from decomps.core.layout import match_layout
from decomps.core.traits import are_alike
from decomps.ir.editor import GraphEditor

Table = Mapping[Any, Callable[..., Any]]
_ORIGIN = ("stack_trace", "nn_module_stack", "torch_fn", "source_fn_stack")


def values(node: Node) -> tuple[Any, Any]:
    """The arguments of a node, as fake values."""
    return map_arg((node.args, node.kwargs), lambda each: each.meta.get("val"))


def infer(editor: GraphEditor, node: Node) -> Any:
    """What the node gives for its present inputs."""
    args, kwargs = values(node)
    with editor.fake_mode, torch.no_grad(), enable_python_dispatcher():
        return node.target(*args, **kwargs)  # type: ignore[operator]


def _inherit(new: Node, origin: Node) -> None:
    if origin.op == "call_function" and new.op == "call_function":
        new.meta |= {key: origin.meta[key] for key in _ORIGIN if key in origin.meta}


def insert(
    editor: GraphEditor, before: Node, op: Callable[..., Any], *args: Any, **kwargs: Any
) -> Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_function(op, args, kwargs)
    _inherit(node, before)
    node.meta["val"] = infer(editor, node)
    return node


def _read_sizes_for_strides(graph: Graph) -> None:
    """The tracer may take a size from a stride that equals it, and no runtime has strides."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sym_stride.int):
        source: Any = node.args[0]
        for dim, size in enumerate(source.meta["val"].shape):
            if are_alike([size], [node.meta["val"]]):
                node.target, node.args = torch.ops.aten.sym_size.int, (source, dim)


def emit(
    editor: GraphEditor, before: Node, table: Table, function: Callable[..., Any], *arguments: Any
) -> Any:
    """Trace `function(*arguments)` into the graph. Nodes stand for tensors, in and out."""
    inputs = list(dict.fromkeys(leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Node)))
    structure: list[Any] = []

    def call(*fakes: Any) -> list[Any]:
        given = dict(zip(inputs, fakes, strict=True))
        leaves, spec = torch.utils._pytree.tree_flatten(
            function(*tree_map_only(Node, given.__getitem__, arguments))
        )
        structure.append(spec)
        return leaves

    with editor.fake_mode, torch.no_grad(), enable_python_dispatcher():
        # Two nodes may share a fake value, and the tracer would take them for one.
        fakes = tree_map_only(Tensor, Tensor.detach, [each.meta["val"] for each in inputs])
        body = make_fx(call, table)(*fakes)
    _read_sizes_for_strides(body.graph)
    owner = before.graph.owning_module
    for node in body.graph.find_nodes(op="get_attr"):
        names = (f"spliced_{i}" for i in itertools.count())
        name = next(each for each in names if not hasattr(owner, each))
        setattr(owner, name, getattr(body, node.target))
        node.target = name
    copies = dict(zip(body.graph.find_nodes(op="placeholder"), inputs, strict=True))
    with before.graph.inserting_before(before):
        results: Any = before.graph.graph_copy(body.graph, copies)
    for copy in set(copies.values()).difference(inputs):
        _inherit(copy, before)
    return structure[0].unflatten(results)


def substitute(node: Node, result: Any) -> None:
    """Use `result` where `node` was used: a node, a number, or a list of those."""
    if isinstance(result, list | tuple):
        for item in [user for user in node.users if user.target is operator.getitem]:
            substitute(item, result[item.args[1]])  # type: ignore[index]
    for user in list(node.users):
        user.args, user.kwargs = map_arg(
            (user.args, user.kwargs), lambda each: result if each is node else each
        )
    node.graph.erase_node(node)


def retrace(
    editor: GraphEditor, node: Node, table: Table, function: Callable[..., Any] | None = None
) -> None:
    """Put the trace of the node's op, or of `function`, in its place."""
    run: Any = function or node.target
    is_view = getattr(node.target, "is_view", False)

    def call(args: Any, kwargs: Any) -> Any:
        result = run(*args, **kwargs)
        return result if is_view else match_layout(result, node.meta.get("val"), [])

    substitute(node, emit(editor, node, table, call, node.args, node.kwargs))
