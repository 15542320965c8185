"""Editing a copy of an exported program. Every pass works on a `GraphEditor`."""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves, tree_map_only

from decomps.core.graphs import op_nodes


def _copied(module: GraphModule) -> GraphModule:
    """New graphs, with the same tensors and fake values."""
    graph = Graph()
    output = graph.output(graph.graph_copy(module.graph, {}))
    output.meta = dict(module.graph.output_node().meta)
    for old, new in zip(module.graph.nodes, graph.nodes, strict=True):
        new.name = old.name  # the signature knows nodes by name, and a copy avoids builtins' names
    result = GraphModule(module, graph)
    result.meta = dict(module.meta)
    for name, child in result.named_children():
        if isinstance(child, GraphModule):
            setattr(result, name, _copied(child))
    return result


class GraphEditor:
    def __init__(self, program: ExportedProgram) -> None:
        self.program = program
        self.module = _copied(program.graph_module)
        self.signature = copy.deepcopy(program.graph_signature)
        self.constants = dict(program.constants)
        self.state_dict = dict(program.state_dict)
        self.calls = copy.deepcopy(program.module_call_graph)
        self.ranges = dict(program.range_constraints)
        self.example_inputs = program.example_inputs
        self.fake_mode = _fake_mode_of(self.module)

    def modules(self) -> Iterator[GraphModule]:
        """The bodies of branches and loops, innermost first, and then the program's own graph."""
        found = [module for module in self.module.modules() if isinstance(module, GraphModule)]
        return reversed(found)

    def nodes(self) -> list[Node]:
        return [node for module in self.modules() for node in module.graph.nodes]

    def inputs(self) -> list[tuple[Node, InputSpec]]:
        nodes = [node for node in self.module.graph.nodes if node.op == "placeholder"]
        return list(zip(nodes, self.signature.input_specs, strict=True))

    def state(self, spec: InputSpec) -> Tensor | None:
        """The parameter, buffer or constant that an input holds."""
        value = self.state_dict.get(spec.target or "", self.constants.get(spec.target or ""))
        return value if isinstance(value, Tensor) else None

    def set_state(self, spec: InputSpec, value: Tensor) -> None:
        name = str(spec.target)
        is_parameter = spec.kind == InputKind.PARAMETER
        home = self.state_dict if name in self.state_dict else self.constants
        home[name] = torch.nn.Parameter(value, requires_grad=False) if is_parameter else value

    def convert_inputs(self, convert: Callable[[Tensor], Tensor], users_too: bool = True) -> None:
        """Apply `convert` to the state, and to the example inputs. Tied weights stay tied."""

        @functools.cache
        def converted(value: Tensor) -> Tensor:
            if (new := convert(plain := value.detach())) is plain:
                return value
            is_parameter = isinstance(value, torch.nn.Parameter)
            return torch.nn.Parameter(new, value.requires_grad) if is_parameter else new

        self.state_dict, self.constants = (
            {name: converted(t) if isinstance(t, Tensor) else t for name, t in each.items()}
            for each in (self.state_dict, self.constants)
        )
        if users_too:
            self.example_inputs = tree_map_only(Tensor, converted, self.example_inputs)

    def drop_unused_constants(self) -> None:
        for node, spec in self.inputs():
            if spec.kind == InputKind.CONSTANT_TENSOR and not node.users:
                self.module.graph.erase_node(node)
                self.signature.input_specs = [
                    s for s in self.signature.input_specs if s is not spec
                ]
                self.constants.pop(spec.target or "", None)

    def add_constant(self, value: Tensor) -> Node:
        """A new input of the program's own graph, which holds `value`."""
        graph, specs = self.module.graph, self.signature.input_specs
        taken = {*self.constants, *(spec.arg.name for spec in specs)}
        names = (f"lowered_constant_{i}" for i in itertools.count(len(taken)))
        name = next(each for each in names if each not in taken)
        place = sum(spec.kind != InputKind.USER_INPUT for spec in specs)
        with graph.inserting_before(next(itertools.islice(graph.nodes, place, None))):
            node = graph.placeholder(name)
        node.meta["val"] = self.fake_mode.from_tensor(value, static_shapes=True)
        specs.insert(place, InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(node.name), name))
        self.constants[name] = value
        return node

    def finish(self) -> ExportedProgram:
        for module in self.modules():
            module.recompile()
        outputs = self.module.graph.output_node().args[0]
        for i, (spec, node) in enumerate(zip(self.signature.output_specs, outputs, strict=True)):  # type: ignore[arg-type]
            if isinstance(node, Node) and spec.arg.name != node.name:
                renamed = dataclasses.replace(spec.arg, name=node.name)  # type: ignore[type-var]
                self.signature.output_specs[i] = dataclasses.replace(spec, arg=renamed)
        return ExportedProgram(
            self.module,
            self.module.graph,
            self.signature,
            self.state_dict,
            self.ranges,
            self.calls,
            self.example_inputs,
            self.constants,
            verifiers=self.program.verifiers,
        )


def _fake_mode_of(module: GraphModule) -> torch._subclasses.FakeTensorMode:
    values = (value for node in module.graph.nodes for value in tensors_of(node))
    modes = (value.fake_mode for value in values if hasattr(value, "fake_mode"))
    return next(modes, None) or torch._subclasses.FakeTensorMode(shape_env=ShapeEnv())


def tensors_of(node: Node) -> list[Any]:
    """The fake tensors that a node gives."""
    value = node.meta.get("val")
    if isinstance(value, Tensor):
        return [value]
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def is_control_flow(node: Node) -> bool:
    return isinstance(node.target, torch._ops.HigherOrderOperator)


def feeds_control_flow(node: Node) -> bool:
    """A loop needs the same strides in every step, and no two operands that share memory."""
    return isinstance(node.meta.get("val"), Tensor) and any(map(is_control_flow, node.users))


def functional(program: ExportedProgram) -> ExportedProgram:
    """The program without in-place ops, and without the blocks of autocast and of no_grad."""
    writes = any(op._schema.is_mutable for op, _ in op_nodes(program.graph_module))
    has_blocks = any("wrap_with" in str(node.target) for node in program.graph.nodes)
    return program.run_decompositions({}) if writes or has_blocks else program
