"""Editing a copy of an exported program. Every pass works on a `Draft`."""

import copy
import dataclasses
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument
from torch.fx import Graph, GraphModule, Node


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


class Draft:
    def __init__(self, program: ExportedProgram) -> None:
        self.program = program
        self.module = _copied(program.graph_module)
        self.signature = copy.deepcopy(program.graph_signature)
        self.constants = dict(program.constants)

    def modules(self) -> Iterator[GraphModule]:
        """The bodies of branches and loops, innermost first, and then the program's own graph."""
        found = [module for module in self.module.modules() if isinstance(module, GraphModule)]
        return reversed(found)

    def add_constant(self, value: Tensor) -> Node:
        """A new input of the program's own graph, which holds `value`."""
        graph, specs = self.module.graph, self.signature.input_specs
        taken = {*self.constants, *(node.name for node in graph.nodes)}
        name = next(n for i in range(len(taken) + 1) if (n := f"lowered_constant_{i}") not in taken)
        place = sum(spec.kind != InputKind.USER_INPUT for spec in specs)
        with graph.inserting_before(list(graph.nodes)[place]):
            node = graph.placeholder(name)
        node.meta["val"] = fake_mode_of(self.module).from_tensor(value, static_shapes=True)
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
        program = self.program
        return ExportedProgram(
            self.module,
            self.module.graph,
            self.signature,
            program.state_dict,
            program.range_constraints,
            copy.deepcopy(program.module_call_graph),
            program.example_inputs,
            self.constants,
            verifiers=program.verifiers,
        )


def fake_mode_of(module: GraphModule) -> torch._subclasses.FakeTensorMode:
    values = (node.meta.get("val") for node in module.graph.nodes)
    modes = (value.fake_mode for value in values if hasattr(value, "fake_mode"))
    return next(modes, None) or torch._subclasses.FakeTensorMode()
