"""What kind of loop a node of Inductor's scheduler is."""

from typing import Any

import sympy
import torch
from torch._inductor.dependencies import MemoryDep
from torch._inductor.virtualized import V

from decomps.inductor.codegen.ir_nodes import (
    BatchParallelScatter,
    FixedNestScatter,
    MultiScatter,
    SegmentReduction,
    SequentialScatter,
)

_ROW_DTYPES = (torch.float32, torch.bfloat16)
DECOMPOSED_OPS: frozenset[str] = frozenset()
"""While a graph is compiled: the ops that may have been lowered by our decompositions."""


def size_hint(expression: Any) -> int:
    """A size that depends on data is assumed to be large."""
    sizes: Any = V.graph.sizevars
    hint = sizes.optimization_hint if hasattr(sizes, "optimization_hint") else sizes.size_hint
    return int(hint(sympy.sympify(expression), fallback=1 << 16))


def accumulates(node: Any) -> bool:
    return any(getattr(write, "mode", None) == "atomic_add" for write in node.read_writes.writes)


def has_fixed_nest(node: Any) -> bool:
    return isinstance(getattr(node.node, "data", None), FixedNestScatter)


def is_sequential(node: Any) -> bool:
    return isinstance(getattr(node.node, "data", None), SequentialScatter)


def is_segment_reduction(node: Any) -> bool:
    return isinstance(getattr(node.node, "data", None), SegmentReduction)


def segment_bounds(node: Any) -> list[tuple[str, Any]]:
    """The buffer and the index that hold the segment's start, and those that hold its end."""
    return [(name, node._body.get_read_expr(name)) for name in node.node.data.bounds]


def is_unfusible(node: Any) -> bool:
    return accumulates(node) or isinstance(
        getattr(node.node, "data", None), MultiScatter | SegmentReduction
    )


def is_batch_parallel(node: Any) -> bool:
    """Whether it is such a scatter, and Inductor has neither merged nor dropped the batch loop."""
    if not isinstance(scatter := getattr(node.node, "data", None), BatchParallelScatter):
        return False
    extents = [*node._body.var_ranges.values()] if hasattr(node, "_body") else []
    return len(extents) > 1 and extents[0] == V.graph.sizevars.simplify(scatter.ranges[0]) != 1


def is_ours(node: Any) -> bool:
    """Whether one of our decompositions or lowerings made it."""
    origins = node.node.origins
    sources = (str(op) for each in origins for op in (each.meta.get("original_aten"), each.target))
    return any(source in DECOMPOSED_OPS or source.startswith("decomps.") for source in sources)


def computes_indices(node: Any) -> bool:
    """Vectorized, the int64 arithmetic of our index maps is no faster, and slow to compile."""
    touched = (dep for dep in node.read_writes.reads_and_writes() if isinstance(dep, MemoryDep))
    dtypes = [V.graph.get_dtype(dep.name) for dep in touched]
    return is_ours(node) and not any(dtype.is_floating_point for dtype in dtypes)


def is_contiguous_in(body: Any, loop: int) -> bool:
    """Whether that loop steps only through consecutive elements, in float32 or bfloat16."""
    if loop >= len(body.var_ranges):
        return False
    column = [*body.var_ranges][loop]
    for entry in (entry for entries in body.memory_usage.values() for entry in entries):
        index = body.indexing_exprs[entry.index_name]
        if column in index.free_symbols and (
            column in (index - column).free_symbols
            or entry.buffer_name is None
            or V.graph.get_dtype(entry.buffer_name) not in _ROW_DTYPES
        ):
            return False
    return True
