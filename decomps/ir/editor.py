"""The editor of an exported program. Every pass is a function of one."""

import contextlib
import copy
import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.node import map_arg
from torch.utils._pytree import tree_map_only

from decomps.core.layout import match_layout
from decomps.ir.nodes import fake_arguments, tensors_of
from decomps.ir.splicing import Table, inherit, splice
from decomps.ir.tags import complete_phases
from metas.compat.tracing import drop_ranges_of_expressions

_ORDER_OF_INPUTS = {InputKind.PARAMETER: 0, InputKind.BUFFER: 1, InputKind.USER_INPUT: 3}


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


def require_program(program: object) -> None:
    if not isinstance(program, ExportedProgram):
        kind = type(program).__name__
        raise TypeError(f"expected an ExportedProgram, got {kind}; call torch.export.export first")


class GraphEditor:
    """Edits a copy of a program. `finish` returns the result; the original stays as it was."""

    def __init__(self, program: ExportedProgram) -> None:
        self.table: Table = {}
        """The decompositions that `trace` applies. A pipeline sets it in its pass `decompose`."""
        self.reset(program)

    def reset(self, program: ExportedProgram) -> None:
        """Drop all edits, and go on with a copy of `program`."""
        require_program(program)
        self._verifiers = program.verifiers
        self.module = _copied(program.graph_module)
        self.signature = copy.deepcopy(program.graph_signature)
        self.constants = dict(program.constants)
        self.state_dict = dict(program.state_dict)
        self.calls = copy.deepcopy(program.module_call_graph)
        self.ranges = dict(program.range_constraints)
        self.example_inputs = program.example_inputs
        self.fake_mode = _fake_mode_of(self.module)
        drop_ranges_of_expressions(self.fake_mode.shape_env)
        complete_phases(self.graph)

    @property
    def graph(self) -> Graph:
        """The program's own graph, without the bodies of branches and loops."""
        return self.module.graph

    def modules(self) -> Iterator[GraphModule]:
        """The bodies of branches and loops, innermost first, and then the program's own graph."""
        found = [module for module in self.module.modules() if isinstance(module, GraphModule)]
        return reversed(found)

    def nodes(self) -> list[Node]:
        """The nodes of all graphs, as a list that later edits do not change."""
        return [node for module in self.modules() for node in module.graph.nodes]

    def inputs(self) -> list[tuple[Node, InputSpec]]:
        """The placeholders, each with its entry in the signature."""
        nodes = [node for node in self.graph.nodes if node.op == "placeholder"]
        return list(zip(nodes, self.signature.input_specs, strict=True))

    def state(self, spec: InputSpec) -> Tensor | None:
        """The parameter, buffer or constant that an input holds."""
        value = self.state_dict.get(spec.target or "", self.constants.get(spec.target or ""))
        return value if isinstance(value, Tensor) else None

    def set_state(self, spec: InputSpec, value: Tensor) -> None:
        """`value` may have another dtype or shape. The caller then adapts the input's users."""
        name, (node,) = str(spec.target), [n for n, each in self.inputs() if each is spec]
        node.meta["val"] = self.fake_mode.from_tensor(value.detach(), static_shapes=True)
        node.meta.pop("tensor_meta", None)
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
                self.graph.erase_node(node)
                self.signature.input_specs = [
                    s for s in self.signature.input_specs if s is not spec
                ]
                self.constants.pop(spec.target or "", None)

    def add_constant(self, value: Tensor) -> Node:
        """A new input of the program's own graph, which holds `value`."""
        graph, specs = self.graph, self.signature.input_specs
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

    def store_inputs(self, values: Mapping[Node, Tensor]) -> None:
        """These inputs of the user's become parameters, with these values."""
        inputs = self.inputs()
        for node, spec in inputs:
            if node in values:
                spec.kind, spec.target = InputKind.PARAMETER, f"stored_{node.name}"
                self.state_dict[spec.target] = torch.nn.Parameter(values[node], False)
        self.order_inputs(inputs)

    def order_inputs(self, inputs: Iterable[tuple[Node, InputSpec]]) -> None:
        """These are all the inputs from now on. Within each kind, they keep this order."""
        inputs = sorted(inputs, key=lambda pair: _ORDER_OF_INPUTS.get(pair[1].kind, 2))
        first = next(node for node in self.graph.nodes if node.op != "placeholder")
        for node, _ in inputs:
            first.prepend(node)
        self.signature.input_specs = [spec for _, spec in inputs]

    @contextlib.contextmanager
    def _without_data(self) -> Iterator[None]:
        with self.fake_mode, torch.no_grad(), enable_python_dispatcher():
            yield

    def infer(self, node: Node) -> Any:
        """The fake value that the node gives for its present inputs."""
        args, kwargs = fake_arguments(node)
        with self._without_data():
            return node.target(*args, **kwargs)  # type: ignore[operator]

    def insert(self, before: Node, op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Node:
        """A new call of `op`, with the source line and the tags of `before`."""
        with before.graph.inserting_before(before):
            node = before.graph.call_function(op, args, kwargs)
        inherit(node, before)
        node.meta["val"] = self.infer(node)
        return node

    def trace(self, before: Node, function: Callable[..., Any], *arguments: Any) -> Any:
        """Insert the ops that `function(*arguments)` calls. Nodes stand for tensors, in and out."""
        with self._without_data():
            return splice(before, self.table, function, arguments)

    def replace(self, node: Node, result: Any) -> None:
        """Erase `node`, and give its users `result`: a node, a number, or a list of those."""
        if isinstance(result, list | tuple):
            for item in [user for user in node.users if user.target is operator.getitem]:
                self.replace(item, result[item.args[1]])  # type: ignore[index]
        for user in list(node.users):
            user.args, user.kwargs = map_arg(
                (user.args, user.kwargs), lambda each: result if each is node else each
            )
        node.graph.erase_node(node)

    def retrace(self, node: Node, function: Callable[..., Any] | None = None) -> None:
        """Replace `node` by the trace of `function`, or of its own op, on its arguments.

        The result gets the dtype and the strides that the node had.
        """
        run: Any = function or node.target
        is_view = getattr(node.target, "is_view", False)

        def call(args: Any, kwargs: Any) -> Any:
            result = run(*args, **kwargs)
            return result if is_view else match_layout(result, node.meta.get("val"), [])

        self.replace(node, self.trace(node, call, node.args, node.kwargs))

    def decompose(self, node: Node) -> None:
        """Replace `node` by its decomposition, even if the target runs it. Kept ops stay."""
        if (entry := self.table.get(node.target)) is not None:
            self.retrace(node, getattr(entry, "decomposition", entry))

    def eliminate_dead_code(self) -> None:
        """Erases the nodes that no output needs, and the bodies that no node calls."""
        for module in self.modules():
            module.graph.eliminate_dead_code()
        used = {
            f"{name}.{node.target}".lstrip(".")
            for name, module in self.module.named_modules()
            if hasattr(module, "graph")
            for node in module.graph.find_nodes(op="get_attr")
        }
        for name in [name for name, _ in self.module.named_modules() if name and name not in used]:
            self.module.delete_submodule(name)

    def finish(self) -> ExportedProgram:
        """The edited program. It shares this editor's graph, so `reset` before any further edit."""
        complete_phases(self.graph)
        for module in self.modules():
            module.recompile()
        for each in self.nodes():  # a saved program needs the range of each size that a pass added
            for symbol in each.meta.get("unbacked_bindings") or ():
                if span := getattr(self.fake_mode.shape_env, "var_to_range", {}).get(symbol):
                    self.ranges.setdefault(symbol, span)
        outputs = self.graph.output_node().args[0]
        for i, (spec, node) in enumerate(zip(self.signature.output_specs, outputs, strict=True)):  # type: ignore[arg-type]
            if isinstance(node, Node) and spec.arg.name != node.name:
                renamed = dataclasses.replace(spec.arg, name=node.name)  # type: ignore[type-var]
                self.signature.output_specs[i] = dataclasses.replace(spec, arg=renamed)
        return ExportedProgram(
            self.module,
            self.graph,
            self.signature,
            self.state_dict,
            self.ranges,
            self.calls,
            self.example_inputs,
            self.constants,
            verifiers=self._verifiers,
        )


def _fake_mode_of(module: GraphModule) -> torch._subclasses.FakeTensorMode:
    values = (value for node in module.graph.nodes for value in tensors_of(node))
    modes = (value.fake_mode for value in values if hasattr(value, "fake_mode"))
    return next(modes, None) or torch._subclasses.FakeTensorMode(shape_env=ShapeEnv())
