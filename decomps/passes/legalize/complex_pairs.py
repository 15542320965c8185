"""Turning each complex tensor of a program into a pair of real ones."""

import dataclasses
import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_map, tree_map_only

from decomps.blocks.pairs import Pair
from decomps.core import registry
from decomps.core.diagnostics import Declined, LoweringError, Obstacle, recording, report_loss
from decomps.core.entry import Entry
from decomps.core.tensors import as_pairs
from decomps.ir import strides
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import is_control_flow, tensors_of
from decomps.passes.legalize.complex_rules import RULES, stacked, unstacked
from metas.schemas import bind

aten = torch.ops.aten


class _Parts(NamedTuple):
    """A `Pair` that tracing sees through."""

    real: Any
    imag: Any


def _is_complex(node: Node) -> bool:
    return any(t.is_complex() for t in tensors_of(node))


def _as_real(tensor: Tensor) -> Tensor:
    return as_pairs(tensor).contiguous() if tensor.is_complex() else tensor


class _Conversion:
    """Converts one graph. Between graphs, a pair is stacked along a last dimension."""

    def __init__(self, editor: GraphEditor, module: GraphModule) -> None:
        self.editor, self.graph = editor, module.graph
        self.parts: dict[Node, Any] = {}
        self.obsolete: list[Node] = []
        self.stacked_values: dict[Node, Tensor] = {}

    def _emit(self, before: Node, function: Any, *given: Any, like: Any = None) -> Any:
        def call(*values: Any) -> Any:
            def is_parts(value: Any) -> bool:
                return isinstance(value, _Parts)

            result = function(*tree_map_only(_Parts, lambda p: Pair(*p), values, is_leaf=is_parts))
            return tree_map(lambda r: _with_dtype_and_shape(r, like), result)

        return self.editor.trace(before, call, *given)

    def _split(self, node: Node, before: Node, keeps_complex: bool) -> None:
        if keeps_complex:
            whole = self.editor.insert(before, aten.view_as_real.default, node)
            self.parts[node] = self._emit(before, unstacked, whole)
            return
        value = node.meta["val"]
        with self.editor.fake_mode:
            node.meta["val"] = self.stacked_values[node] = _as_real(value)
        node.meta.pop("tensor_meta", None)
        self.parts[node] = self._emit(before, unstacked, node)
        node.meta["val"] = value  # an entry that reads the node must still see it as complex

    def _join(self, node: Node, before: Node, keeps_complex: bool = False) -> Node:
        if node not in self.parts:
            return node
        whole = self._emit(before, stacked, self.parts[node])
        if not keeps_complex:
            return whole
        whole = strides.contiguous_copy(self.editor, before, whole)
        return self.editor.insert(before, aten.view_as_complex.default, whole)

    def run(self, complex_inputs: set[Node], complex_outputs: set[int]) -> None:
        node = next(each for each in self.graph.nodes if each.op != "placeholder")
        for given in filter(_is_complex, self.graph.find_nodes(op="placeholder")):
            self._split(given, node, given in complex_inputs)
        while node.op != "output":
            node = self._convert(node)
        results: Any = node.args[0]
        if isinstance(results, list | tuple):
            closed = (self._join(r, node, i in complex_outputs) for i, r in enumerate(results))
            node.args = (tuple(closed),)
        for old in reversed(self.obsolete):
            self.graph.erase_node(old)
        for each, value in self.stacked_values.items():
            each.meta["val"] = value

    def _convert(self, node: Node) -> Node:
        """Returns the node to go on with."""
        following, source = node.next, node.args[0] if node.args else None
        if not (_is_complex(node) or any(each in self.parts for each in node.all_input_nodes)):
            return following
        if is_control_flow(node):
            node.args = map_arg(node.args, lambda each: self._join(each, node))
            with self.editor.fake_mode:
                node.meta["val"] = tree_map_only(Tensor, _as_real, node.meta["val"])
        elif node.target is operator.getitem and source not in self.parts:
            self._split(node, following, keeps_complex=False)
        elif node.target is operator.getitem:
            self._record(node, self.parts[source][node.args[1]])  # type: ignore[index]
        elif node.target is aten._assert_tensor_metadata.default:
            self.graph.erase_node(node)
        elif node.target in (aten.sym_size.int, aten.sym_numel.default):
            node.update_arg(0, self.parts[source].real)  # type: ignore[index]
        elif node.target in RULES:
            op: Any = node.target
            given = map_arg((node.args, node.kwargs), lambda each: self.parts.get(each, each))
            named = bind(op, *given)
            self._record(node, self._emit(node, lambda n: RULES[op](op, n), named, like=node))
        else:
            before = node.prev
            self._decompose(node)
            return before.next
        return following

    def _record(self, node: Node, result: Any) -> None:
        if _is_complex(node):
            self.parts[node] = result
            self.obsolete.append(node)
        else:
            self.editor.replace(node, result)

    def _decompose(self, node: Node) -> None:
        """An op without a rule for pairs is decomposed into ops that have one."""
        entry = registry.entries().get(node.target)  # type: ignore[call-overload]
        if entry and isinstance(asked := self.editor.table.get(node.target), Entry):
            # A backend without loops must get none from here either.
            options = dataclasses.replace(entry.options, unroll=asked.options.unroll)
            entry = dataclasses.replace(entry, options=options)

        def decompose(*args: Any, **kwargs: Any) -> Any:
            if entry is None or (result := entry(*args, **kwargs)) is NotImplemented:
                raise Declined
            return result

        try:
            with recording() as diagnostics:
                self.editor.retrace(node, decompose)
        except Declined:
            reason = ": ".join(
                ["it has no form on real pairs", *map(str, diagnostics.declined.values())]
            )
            advice = "Compute this step on the real and imaginary parts"
            raise LoweringError(Obstacle.at(node, reason, advice)) from None


def _with_dtype_and_shape(result: Any, like: Node | None) -> Any:
    """With the dtype and shape that the op gives."""
    if like is not None and isinstance(want := like.meta["val"], Tensor):

        def fit(part: Tensor) -> Tensor:
            part = part.to(want.dtype.to_real() if want.is_complex() else want.dtype)
            return part if like.meta.get("unbacked_bindings") else part.expand(want.shape)

        result = result.map(fit) if isinstance(result, Pair) else fit(result)
    return _Parts(result.real, result.imag) if isinstance(result, Pair) else result


def to_real(editor: GraphEditor, keeps_signature: bool) -> None:
    """Turns each complex tensor of a Core ATen graph into a pair of real ones.

    Complex state gets a last dimension of size 2. So do complex inputs and outputs, unless
    `keeps_signature`: then `view_as_real` and `view_as_complex` convert them.
    """
    if not any(map(_is_complex, editor.nodes())):
        return
    strides.read_from_bases(editor)
    inputs = {node for node, spec in editor.inputs() if spec.kind == InputKind.USER_INPUT}
    users_kinds = (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION)
    outputs = {i for i, s in enumerate(editor.signature.output_specs) if s.kind in users_kinds}
    results: Any = editor.graph.output_node().args[0]
    ends = [*inputs, *(results[i] for i in outputs if isinstance(results[i], Node))]
    if not keeps_signature and any(map(_is_complex, ends)):
        report_loss("complex inputs and outputs became real, with a last dimension of size 2")
    editor.convert_inputs(_as_real, users_too=not keeps_signature)
    for module in list(editor.modules()):
        is_kept = keeps_signature and module is editor.module
        _Conversion(editor, module).run(*((inputs, outputs) if is_kept else (set(), set())))
    strides.restride(editor, set(editor.graph.nodes))
