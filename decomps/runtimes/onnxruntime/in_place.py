"""Making it safe to give an ONNX graph one buffer for an input and for the output that replaces it.

A runtime may run the nodes in any order that the edges allow. So the node that writes the output
gets an edge from each node that reads the input: a zero, which is added to the shape of a reshape.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx_ir as ir
from onnx_ir import Node, Value

_ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Where", "Max", "Min"}
_SCATTERS = {"ScatterElements", "ScatterND"}
"""Their kernels copy nothing if their first input and their output have one buffer."""
_OF_SHAPES = {"Shape", "Size"}
_VIEWS = {
    *("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Expand", "Tile"),
    *("Cast", "Slice", "Pad", "Split", "SplitToSequence", "SequenceAt", "SequenceConstruct"),
}
_FUSED_INTO_EACH_CONSUMER = {"Not", "DequantizeLinear"}


def _may_defer_reading(node: Node) -> bool:
    """Whether the runtime may alias or fuse the node, so that its consumers read its input."""
    has_constant = any(each is not None and each.const_value is not None for each in node.inputs)
    is_merged = node.op_type in _VIEWS or node.op_type in _FUSED_INTO_EACH_CONSUMER
    return is_merged or (node.op_type in _ELEMENTWISE and has_constant)


def _is_run_time_check(node: Node) -> bool:
    """Lowering makes each an index into a constant of one element."""
    if node.op_type != "Gather" or node.inputs[0] is None:
        return False
    table = ir.convenience.get_const_tensor(node.inputs[0])
    return table is not None and table.shape == [1]


class _Ordering:
    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self._holder = {
            inner: node
            for node in graph
            for attribute in node.attributes.values()
            if attribute.type == ir.AttributeType.GRAPH
            for inner in attribute.as_graph().all_nodes()
        }
        checks = filter(_is_run_time_check, graph.all_nodes())
        self._checks = list(dict.fromkeys(self._holder.get(node, node) for node in checks))
        self._zeros: dict[Value, Value] = {}
        self._bits = {node: 1 << position for position, node in enumerate(graph)}
        self._ancestors = dict(self._bits)
        for node in graph:
            for later in self._consumers(node.outputs):
                self._ancestors[later] |= self._ancestors[node]

    def _consumers(self, values: Iterable[Value]) -> list[Node]:
        nodes = (node for value in values for node in value.consumers())
        return [self._holder.get(n, n) for n in nodes if n.op_type not in _OF_SHAPES]

    def _reached(self, values: Iterable[Value], stops: bool) -> Iterator[Node]:
        """With `stops`, the first nodes that surely read; without, all descendants."""
        pending, seen = self._consumers(values), set()
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                is_output = any(each.is_graph_output() for each in node.outputs)
                is_reader = stops and (is_output or not _may_defer_reading(node))
                pending += [] if is_reader else self._consumers(node.outputs)
                yield from [node] if is_reader or not stops else []

    def _add(self, op: str, *inputs: Value | int | list[int], **attributes: int) -> Value:
        def constant(number: int | list[int]) -> Value:
            tensor = ir.tensor(number, dtype=ir.DataType.INT64)
            self.graph.append(node := ir.node("Constant", [], {"value": tensor}))
            return node.outputs[0]

        values = [each if isinstance(each, Value) else constant(each) for each in inputs]
        self.graph.append(node := ir.node(op, values, attributes))
        return node.outputs[0]

    def _shape_after(self, value: Value, awaited: Iterable[Value]) -> Value:
        shape = self._add("Shape", value)
        for each in awaited:
            if each not in self._zeros:
                first = self._add("Slice", self._add("Reshape", each, [-1]), [0], [1])
                zero = self._add("Mul", self._add("Cast", first, to=ir.DataType.INT64), 0)
                self._zeros[each] = self._add("ReduceSum", zero, keepdims=0)
            shape = self._add("Add", shape, self._zeros[each])
        return shape

    def _copy_output(self, position: int, op: str, awaited: Iterable[Value]) -> None:
        old = self.graph.outputs[position]
        options = {"allowzero": 1} if op == "Reshape" else {}
        shape = self._shape_after(old, awaited)
        if op == "Expand" and old.dtype == ir.DataType.BFLOAT16:  # it has no such kernel
            wide = self._add(op, self._add("Cast", old, to=ir.DataType.FLOAT), shape)
            new = self._add("Cast", wide, to=old.dtype)
        else:
            new = self._add(op, old, shape, **options)
        new.shape, new.type = old.shape, old.type
        self.graph.outputs[position] = new

    def detach(self, position: int) -> None:
        """An output that is a view of another input must be read before that one is written."""
        writer = (value := self.graph.outputs[position]).producer()
        if writer is None or writer.op_type in _VIEWS:
            self._copy_output(position, "Expand", [value])

    def write_last(self, position: int, source: Value) -> None:
        writer = (value := self.graph.outputs[position]).producer()
        assert writer is not None
        readers = [node for node in self._reached([source], stops=True) if node is not writer]
        readers += self._checks  # a failed one must find the state as it was
        awaited = [node for node in readers if not self._surely_precedes(node, writer)]
        values = [max(node.outputs, key=lambda each: len(each.uses())) for node in awaited]
        is_circular = not set(awaited).isdisjoint(self._reached([value], stops=False))
        is_scatter = writer.op_type in _SCATTERS and self._scatters_into(writer, source)
        if is_circular or not (writer.op_type in _ELEMENTWISE or is_scatter):
            self._copy_output(position, "Reshape", [*values, value])
        elif values:
            operand = writer.inputs[place := 2 if is_scatter else 0]
            assert operand is not None
            shape = self._shape_after(operand, values)
            writer.replace_input_with(place, self._add("Reshape", operand, shape, allowzero=1))

    def _scatters_into(self, writer: Node, source: Value) -> bool:
        """Its indices and its values must be no views of the buffer that it writes."""
        views = [n for n in self._consumers([source]) if n is not writer and _may_defer_reading(n)]
        is_operand = writer in self._reached((v for n in views for v in n.outputs), stops=True)
        return writer.inputs[0] is source and source not in writer.inputs[1:] and not is_operand

    def _surely_precedes(self, reader: Node, writer: Node) -> bool:
        """A product that goes straight into the writer's sum may become one node with it."""
        is_ancestor = self._ancestors.get(writer, 0) & self._bits.get(reader, 0)
        may_fuse = reader.op_type not in _ELEMENTWISE and writer in self._reached(
            reader.outputs, stops=True
        )
        return bool(is_ancestor) and not may_fuse


def order_for_sharing(graph: ir.Graph, updates: Mapping[int, int]) -> None:
    """`updates` maps the position of an output to that of the input whose buffer it may share."""
    ordering = _Ordering(graph)
    for position in updates:
        ordering.detach(position)
    for position, source in updates.items():
        ordering.write_last(position, graph.inputs[source])
    graph.sort()


def rename(graph: ir.Graph, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """The other values are numbered, so that none has one of these names, or that of another."""
    inner = [value for node in graph.all_nodes() for value in node.outputs]
    for number, value in enumerate([*graph.initializers.values(), *inner]):
        value.name = f"_{number}"
    for value, name in zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True):
        value.name = name
