"""Upper bounds for sizes, for a runtime that plans its memory beforehand."""

import io
import operator
from collections.abc import Iterator

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from decomps.ir.editor import GraphEditor, tensors_of
from decomps.ir.signatures import flatten_calls
from decomps.ir.splicing import insert
from metas.checks import upper_bound

aten = torch.ops.aten


def _shape_symbols(editor: GraphEditor) -> set[object]:
    sizes = (n for node in editor.nodes() for t in tensors_of(node) for n in t.shape)
    return {symbol for n in sizes if not isinstance(n, int) for symbol in n.node.expr.free_symbols}


def unbounded(editor: GraphEditor) -> Iterator[tuple[Node, int | None, torch.SymInt]]:
    """Each size that data decides and nothing bounds, after its node and its dimension if any."""
    in_shapes = _shape_symbols(editor)
    for node in [node for node in editor.nodes() if node.op == "call_function"]:
        value = node.meta.get("val")
        sizes = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
        for dim, size in sizes:
            if isinstance(size, torch.SymInt) and size.node.expr in in_shapes:
                in_shapes.remove(size.node.expr)
                if size.node.hint is None and upper_bound(size) is None:
                    yield node, dim, size


def with_own_symbols(program: ExportedProgram) -> ExportedProgram:
    """A copy to bound. One that shared its symbols would give the original the bound too."""
    editor = GraphEditor(program)
    if not _shape_symbols(editor):
        return program
    # Loading is the public way to new symbols. The weights and the call's structure stay out of it.
    editor.convert_inputs(lambda each: each.new_zeros(()).expand(each.shape), users_too=False)
    flatten_calls(editor)
    torch.export.save(editor.finish(), file := io.BytesIO())
    file.seek(0)
    own, original = GraphEditor(torch.export.load(file)), GraphEditor(program)
    own.state_dict, own.constants = original.state_dict, original.constants
    own.calls, own.example_inputs = original.calls, original.example_inputs
    own.module.meta = original.module.meta
    return own.finish()


def bound_sizes(editor: GraphEditor, most: int) -> None:
    """No size that has no bound yet may exceed `most`: of an input, or one that data decides."""
    if isinstance(most, bool) or not isinstance(most, int) or most < 2:
        raise ValueError(f"max_size must be a whole number from 2 up, got {most!r}")
    from torch.fx.experimental.symbolic_shapes import constrain_range
    from torch.utils._sympy.value_ranges import ValueRanges

    def constrain(size: torch.SymInt) -> None:
        constrain_range(size, min=None, max=most)
        known = size.node.shape_env.bound_sympy(size.node.expr)
        lower = editor.ranges.get(size.node.expr, known).lower
        editor.ranges[size.node.expr] = ValueRanges(lower, most)

    for node, dim, size in list(unbounded(editor)):
        following = node.next
        read = node if dim is None else insert(editor, following, aten.sym_size.int, node, dim)
        fits = insert(editor, following, operator.le, read, most)
        text = f"a size that depends on data exceeds max_size ({most})"
        with node.graph.inserting_before(following):
            node.graph.call_function(aten._assert_scalar.default, (fits, text)).meta["val"] = None
        constrain(size)
    for node, _ in editor.inputs():
        for size in (n for t in tensors_of(node) for n in t.shape if not isinstance(n, int)):
            if size.node.expr.is_Symbol and upper_bound(size) is None:
                if size.node.hint > most:
                    text = f"max_size is {most}, but {node.name} has a size of {size.node.hint}"
                    raise ValueError(text)
                constrain(size)
