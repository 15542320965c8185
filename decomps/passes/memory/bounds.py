"""Upper bounds for sizes, for a runtime that plans its memory beforehand."""

import io
import operator
from collections.abc import Iterator

import torch
from torch.fx import Node

from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import insert_assertion, tensors_of
from decomps.ir.signatures import flatten_calls
from metas.checks import upper_bound

aten = torch.ops.aten


def _shape_symbols(editor: GraphEditor) -> set[object]:
    sizes = (n for node in editor.nodes() for t in tensors_of(node) for n in t.shape)
    return {symbol for n in sizes if not isinstance(n, int) for symbol in n.node.expr.free_symbols}


def unbounded(editor: GraphEditor) -> Iterator[tuple[Node, int | None, torch.SymInt]]:
    """Each data-dependent size with no upper bound: its node, its dimension if any, and itself."""
    in_shapes = _shape_symbols(editor)
    for node in [node for node in editor.nodes() if node.op == "call_function"]:
        value = node.meta.get("val")
        sizes = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
        for dim, size in sizes:
            if isinstance(size, torch.SymInt) and size.node.expr in in_shapes:
                in_shapes.remove(size.node.expr)
                if size.node.hint is None and upper_bound(size) is None:
                    yield node, dim, size


def copy_symbols(editor: GraphEditor) -> None:
    """Gives the program symbols of its own, so that their bounds do not reach the original."""
    if not _shape_symbols(editor):
        return
    # Loading is the public way to new symbols. The weights and the call's structure stay out of it.
    state_dict, constants, meta = editor.state_dict, editor.constants, editor.module.meta
    calls, example_inputs = editor.calls, editor.example_inputs
    editor.convert_inputs(lambda each: each.new_zeros(()).expand(each.shape), users_too=False)
    flatten_calls(editor)
    torch.export.save(editor.finish(), file := io.BytesIO())
    file.seek(0)
    editor.reset(torch.export.load(file))
    editor.state_dict, editor.constants, editor.module.meta = state_dict, constants, meta
    editor.calls, editor.example_inputs = calls, example_inputs


def bound_sizes(editor: GraphEditor, max_size: int) -> None:
    """Gives `max_size` as the upper bound of each size that has none."""
    if isinstance(max_size, bool) or not isinstance(max_size, int) or max_size < 2:
        raise ValueError(f"max_size must be a whole number from 2 up, got {max_size!r}")
    from torch.fx.experimental.symbolic_shapes import constrain_range
    from torch.utils._sympy.value_ranges import ValueRanges

    def constrain(size: torch.SymInt) -> None:
        constrain_range(size, min=None, max=max_size)
        known = size.node.shape_env.bound_sympy(size.node.expr)
        lower = editor.ranges.get(size.node.expr, known).lower
        editor.ranges[size.node.expr] = ValueRanges(lower, max_size)

    for node, dim, size in list(unbounded(editor)):
        following = node.next
        read = node if dim is None else editor.insert(following, aten.sym_size.int, node, dim)
        fits = editor.insert(following, operator.le, read, max_size)
        text = f"a size that depends on data exceeds max_size ({max_size})"
        insert_assertion(following, fits, text)
        constrain(size)
    for node, _ in editor.inputs():
        for size in (n for t in tensors_of(node) for n in t.shape if not isinstance(n, int)):
            if size.node.expr.is_Symbol and upper_bound(size) is None:
                if size.node.hint > max_size:
                    text = f"max_size is {max_size}, but {node.name} has a size of {size.node.hint}"
                    raise ValueError(text)
                constrain(size)
