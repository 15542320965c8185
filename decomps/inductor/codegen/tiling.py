"""Which loop of a gather or scatter is vectorized, and with how many lanes."""

import math
from typing import Any

import torch
from torch._inductor.codegen import cpp
from torch._inductor.cpu_vec_isa import pick_vec_isa
from torch._inductor.virtualized import V

from decomps.inductor.codegen.node_kinds import (
    has_fixed_nest,
    is_contiguous_in,
    is_segment_reduction,
    is_sequential,
    segment_bounds,
    size_hint,
)

_NO_STATISTICS = [cpp.KernelOpStats()] if hasattr(cpp, "KernelOpStats") else []
_MOST_VECTORS = 8
_SCALAR_WIDTH = 4
"""Rows up to this width are stored faster as scalars than as a masked vector."""
_WIDE_DTYPES = (torch.float32, torch.bfloat16, torch.int64)
_LIBRARY_CALLS = ("erf", "exp", "expm1", "sigmoid", "tanh")
# Inductor compiles these for any number of vectors at once.
_WIDE_OPS = {
    *("load", "store", "store_reduction", "reduction", "constant", "index_expr", "masked", "where"),
    *("add", "sub", "mul", "fma", "truediv", "neg", "abs", "relu", "floor", *_LIBRARY_CALLS),
    *("eq", "ne", "lt", "le", "gt", "ge", "logical_and", "maximum", "minimum", "check_bounds"),
    *("logical_not", "logical_or", "bitwise_and", "bitwise_or", "bitwise_not", "to_dtype"),
    *("get_index", "ops", "output"),
}


def _can_widen(body: Any) -> bool:
    for block in (body.root_block, *body.subblocks.values()):
        for node in block.graph.nodes:
            is_structure = node.target.startswith(("masked_subblock", "set_indirect"))
            if not (is_structure or node.target in _WIDE_OPS):
                return False
            is_reduction = node.target == "reduction"
            if is_reduction and node.args[3] != "sum" and node.args[2:4] != (torch.float32, "max"):
                return False
            if node.target == "to_dtype" and node.args[2] not in _WIDE_DTYPES:
                return False
    return True


def _stored_dtypes(bodies: Any) -> set[torch.dtype]:
    entries = (entry for body in bodies for each in body.memory_usage.values() for entry in each)
    return {V.graph.get_dtype(entry.buffer_name) for entry in entries if entry.buffer_name}


def _most_vectors(bodies: Any) -> int:
    """ATen converts at most two vectors of floats to bfloat16, or back, without a scalar loop."""
    if torch.bfloat16 in _stored_dtypes(bodies):
        return 2
    needs_registers = any(body.has_op(name) for body in bodies for name in _LIBRARY_CALLS)
    return _MOST_VECTORS // 2 if needs_registers else _MOST_VECTORS


def _rounds_coordinates(bodies: Any) -> bool:
    """Inductor would not vectorize a grid's interleaved coordinates, though `floor` pays for it."""
    is_plain = all(map(_can_widen, bodies)) and _stored_dtypes(bodies) <= {*_WIDE_DTYPES}
    return is_plain and any(body.has_op("floor") for body in bodies)


def _column_loop(node: Any) -> list[int]:
    """The last loop outside a segment reduction, unless that is the loop over the segments."""
    kept = node._body.iter_vars
    is_column = kept and all(kept[-1] not in at.free_symbols for _, at in segment_bounds(node))
    return [len(kept) - 1] if is_column else []


def _lanes_for_row(bodies: Any, width: int) -> int:
    """Each iteration reads the row's indices again, so it should cover as much as it can.

    `width` may be the hint of a symbolic size. Another width then ends in a masked iteration.
    """
    lanes = pick_vec_isa().nelements(torch.float32)
    if width and width % lanes == 0 and all(map(_can_widen, bodies)):
        return lanes * math.gcd(_most_vectors(bodies), width // lanes)
    return lanes


def tiling_selector(nodes: Any) -> type[Any]:
    """A `TilingSelect` for these fused nodes. It returns the lanes, and the loops that get them."""
    first, bodies = nodes[0], [node._body for node in nodes]

    class Tiling(cpp.TilingSelect):
        def select_tiling(self, functions: Any, sizes: Any) -> Any:
            kept, reduced = max(sizes, key=lambda groups: len(groups[1]))
            ranges = [*kept, *reduced]
            candidates = [loop for loop in (len(ranges) - 1, len(kept) - 1) if loop > 0]
            if is_segment_reduction(first):
                candidates = _column_loop(first)
            for loop in candidates:
                if all(is_contiguous_in(body, loop) for body in bodies):
                    if not reduced and size_hint(ranges[loop]) <= _SCALAR_WIDTH:
                        return [], [], *_NO_STATISTICS
                    return (
                        [_lanes_for_row(bodies, size_hint(ranges[loop]))],
                        [loop],
                        *_NO_STATISTICS,
                    )
            lanes, loops, *statistics = super().select_tiling(functions, sizes)
            if is_segment_reduction(first):
                return lanes[: len(candidates)], candidates[: len(lanes)], *statistics
            is_indirect = any(body.indirect_vars for body in bodies)
            if is_sequential(first) or (is_indirect and has_fixed_nest(first)):
                return [], [], *statistics
            if is_indirect:
                # Inductor miscompiles square tiles whose indices come from a tensor.
                return lanes[-1:], loops[-1:], *statistics
            if not lanes and kept and not reduced and _rounds_coordinates(bodies):
                lanes, loops = [pick_vec_isa().nelements(torch.float32)], [len(ranges) - 1]
            return lanes, loops, *statistics

    return Tiling
