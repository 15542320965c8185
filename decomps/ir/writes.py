"""Which inputs a program writes to."""

import operator
from collections.abc import Iterator
from typing import Any

from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from decomps.ir.nodes import is_control_flow, named_arguments


def _nodes(tree: Any) -> list[Node]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Node)]


def _written_operands(node: Node, op: OpOverload) -> Iterator[Node]:
    """The schemas of the norms do not declare that they update their statistics."""
    if op._schema.is_mutable or "_norm" in op._opname:
        named = named_arguments(node)
        trains = any(named.get(flag) for flag in ("training", "use_input_stats"))
        for argument in op._schema.arguments:
            if argument.is_write or (trains and argument.name.startswith("running_")):
                yield from _nodes(named[argument.name])


def _trace(module: GraphModule, bases: dict[Node, set[Node]], written: set[Node]) -> None:
    """`bases` has the program's inputs that each node may be a view of."""

    def of(tree: Any) -> set[Node]:
        return set().union(*(bases.get(node, ()) for node in _nodes(tree)))

    for node in module.graph.nodes:
        if isinstance(op := node.target, OpOverload):
            written |= of(list(_written_operands(node, op)))
            if any(result.alias_info for result in op._schema.returns):
                bases[node] = of(node.kwargs.get("out", node.args[:1]))
        elif op is operator.getitem:
            source = node.args[0]
            body = _bodies(module, source)[:1] if is_control_flow(source) else []
            results = body and body[0].graph.output_node().args[0]
            bases[node] = of(results[node.args[1]] if isinstance(results, tuple) else source)
        elif is_control_flow(node):
            operands = [each for each in _nodes(node.args) if each.op != "get_attr"]
            for inner in _bodies(module, node):
                inputs = inner.graph.find_nodes(op="placeholder")
                bases |= zip(reversed(inputs), map(of, reversed(operands)), strict=False)
                _trace(inner, bases, written)


def _bodies(module: GraphModule, call: Node) -> list[GraphModule]:
    found = (getattr(module, str(n.target)) for n in _nodes(call.args) if n.op == "get_attr")
    return [each for each in found if isinstance(each, GraphModule)]


def written_in_place(module: GraphModule) -> set[str]:
    """The names of the placeholders that an op may write to, itself or through a view."""
    inputs, written = module.graph.find_nodes(op="placeholder"), set[Node]()
    _trace(module, {node: {node} for node in inputs}, written)
    return {node.name for node in written}


def written_inputs(program: ExportedProgram) -> set[str]:
    """Those too that the signature of a functional program says are updated."""
    signature = program.graph_signature
    targets = {spec.target for spec in signature.output_specs if spec.target}
    declared = {s.arg.name for s in signature.input_specs if (s.target or s.arg.name) in targets}
    return declared | written_in_place(program.graph_module)
