"""Tracing a function into the middle of a graph."""

import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from decomps.core.traits import same_sizes

Table = Mapping[Any, Callable[..., Any]]
_INHERITED = ("stack_trace", "nn_module_stack", "torch_fn", "source_fn_stack", "custom")


def inherit(new: Node, origin: Node) -> None:
    """Give `new` the source line and the tags of `origin`."""
    if origin.op == "call_function" and new.op == "call_function":
        new.meta |= {key: origin.meta[key] for key in _INHERITED if key in origin.meta}


def _read_sizes_for_strides(graph: Graph) -> None:
    """The tracer may take a size from a stride that equals it, and no runtime has strides."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sym_stride.int):
        source: Any = node.args[0]
        shape = source.meta["val"].shape
        subsets = (itertools.combinations(range(len(shape)), n + 1) for n in range(len(shape)))
        for dims in itertools.chain(*subsets):
            if same_sizes([math.prod(shape[dim] for dim in dims)], [node.meta["val"]]):
                with graph.inserting_before(node):
                    node.replace_all_uses_with(_product_of_sizes(source, dims))
                graph.erase_node(node)
                break


def _product_of_sizes(tensor: Node, dims: Sequence[int]) -> Node:
    graph, shape = tensor.graph, tensor.meta["val"].shape
    size = graph.call_function(torch.ops.aten.sym_size.int, (tensor, dims[0]))
    size.meta["val"] = shape[dims[0]]
    if len(dims) == 1:
        return size
    rest = _product_of_sizes(tensor, dims[1:])
    product = graph.call_function(operator.mul, (size, rest))
    product.meta["val"] = size.meta["val"] * rest.meta["val"]
    return product


def splice(before: Node, table: Table, function: Callable[..., Any], arguments: Any) -> Any:
    """The graph's fake mode must be active. Nodes stand for tensors, in and out."""
    inputs = list(dict.fromkeys(leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Node)))
    structure: list[Any] = []

    def call(*fakes: Any) -> list[Any]:
        given = dict(zip(inputs, fakes, strict=True))
        leaves, spec = tree_flatten(function(*tree_map_only(Node, given.__getitem__, arguments)))
        structure.append(spec)
        return leaves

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
        inherit(copy, before)
    return structure[0].unflatten(results)
