"""Preparing a program for a second trace: torch exports some that it cannot trace again."""

import operator

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from decomps.core.graphs import op_nodes
from decomps.ir.editor import GraphEditor
from decomps.ir.splicing import inherit
from metas.compat.tracing import with_current_symbols

aten = torch.ops.aten
# Their last argument lists the tensors that each of their bodies gets last.
_CONTROL_FLOW = ("cond", "while_loop", "scan", "map_impl")


def functionalize(editor: GraphEditor) -> None:
    """Removes in-place ops, and the blocks of autocast and of no_grad."""
    writes = any(op._schema.is_mutable for op, _ in op_nodes(editor.module))
    if writes or any("wrap_with" in str(node.target) for node in editor.graph.nodes):
        editor.reset(editor.finish().run_decompositions({}))


def lift_constants(editor: GraphEditor) -> None:
    """Turns the tensors that a graph or a loop's body holds into inputs of the program."""
    for module in editor.modules():
        for node in module.graph.nodes:
            if getattr(node.target, "__name__", None) in _CONTROL_FLOW:
                _hoist(module, node)
    for node, value in _constants(editor.module):
        node.replace_all_uses_with(editor.add_constant(value))
        _remove(editor.module, node)


def _constants(module: GraphModule) -> list[tuple[Node, Tensor]]:
    found = (
        (n, operator.attrgetter(n.target)(module)) for n in module.graph.find_nodes(op="get_attr")
    )
    return [(node, value) for node, value in found if isinstance(value, Tensor)]


def _remove(module: GraphModule, constant: Node) -> None:
    module.graph.erase_node(constant)
    if all(node.target != constant.target for node in module.graph.find_nodes(op="get_attr")):
        delattr(module, str(constant.target))


def _hoist(module: GraphModule, call: Node) -> None:
    names = [a.target for a in call.args if isinstance(a, Node) and a.op == "get_attr"]
    bodies: list[GraphModule] = [getattr(module, str(name)) for name in names]
    for owner in bodies:
        for node, value in _constants(owner):
            name = f"{call.name}_constant_{len(call.args[-1])}"  # type: ignore[arg-type]
            module.register_buffer(name, value)
            with module.graph.inserting_before(call):
                call.update_arg(len(call.args) - 1, (*call.args[-1], module.graph.get_attr(name)))  # type: ignore[misc]
            call.args[-1][-1].meta["val"] = node.meta.get("val")  # type: ignore[index,union-attr]
            for body in bodies:
                first = next(n for n in body.graph.nodes if n.op != "placeholder")
                with body.graph.inserting_before(first):
                    given = body.graph.placeholder(name)
                given.meta["val"] = node.meta.get("val")
                if body is owner:
                    node.replace_all_uses_with(given)
            _remove(owner, node)


def separate_sizes(editor: GraphEditor) -> None:
    """Gives each op that reads a size from a tensor's data its own copy of that tensor.

    A fake tensor remembers the sizes that were read from it, so two such ops would get the same
    symbol when they are traced again.
    """
    for module in editor.modules():
        read: set[Node] = set()
        for node in [n for n in module.graph.nodes if n.meta.get("unbacked_bindings")]:
            for source in read.intersection(node.all_input_nodes):
                with module.graph.inserting_before(node):
                    copy = module.graph.call_function(aten.clone.default, (source,))
                inherit(copy, node)
                copy.meta["val"] = source.meta["val"]
                node.replace_input_with(source, copy)
            read.update(n for n in node.all_input_nodes if isinstance(n.meta.get("val"), Tensor))


def unify_sizes(editor: GraphEditor) -> None:
    """Gives sizes of the inputs that were found equal the same symbol.

    Otherwise the trace of a loop or a branch reads such a size from a stride that equals it.
    """
    if not any(getattr(n.target, "__name__", None) in _CONTROL_FLOW for n in editor.graph.nodes):
        return
    for node in editor.graph.find_nodes(op="placeholder"):
        if isinstance(value := node.meta.get("val"), Tensor):
            node.meta["val"] = with_current_symbols(value)
