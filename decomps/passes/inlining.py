"""Applying the entries that `run_decompositions` passes over.

It serves a composite op only where the dispatcher would take the op apart. One that also has a
kernel, such as `silu_backward`, stays whole.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from torch._ops import OpOverload
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg

from decomps.passes.programs import Draft, fake_mode_of

_ORIGIN = ("stack_trace", "nn_module_stack", "torch_fn", "source_fn_stack")


def inline_entries(
    draft: Draft, ops: Collection[OpOverload], table: Mapping[Any, Callable[..., Any]]
) -> None:
    for module in draft.modules():
        for node in [node for node in module.graph.nodes if node.target in ops]:
            with fake_mode_of(draft.module):
                _inline(node, table)


def _inline(node: Node, table: Mapping[Any, Callable[..., Any]]) -> None:
    inputs = node.all_input_nodes

    def call(*values: Any) -> Any:
        given = dict(zip(inputs, values, strict=True))
        args, kwargs = map_arg((node.args, node.kwargs), given.__getitem__)
        return node.target(*args, **kwargs)  # type: ignore[operator]

    body = make_fx(call, dict(table))(*(each.meta["val"] for each in inputs)).graph
    body.eliminate_dead_code()
    if body.find_nodes(op="get_attr"):
        return  # its constants or loops would need a place in the program
    copies = dict(zip(body.find_nodes(op="placeholder"), inputs, strict=True))
    with node.graph.inserting_before(node):
        result: Any = node.graph.graph_copy(body, copies)
    for copy in set(copies.values()).difference(inputs):
        copy.meta |= {key: node.meta[key] for key in _ORIGIN if key in node.meta}
    if isinstance(result, Node):
        node.replace_all_uses_with(result)
    else:
        for item in list(node.users):
            item.replace_all_uses_with(result[item.args[1]])
            node.graph.erase_node(item)
    node.graph.erase_node(node)
