"""Which loops that gather or scatter get vectors, and how wide."""

import math
from typing import Any

import torch
from torch._inductor.codegen import cpp
from torch._inductor.cpu_vec_isa import pick_vec_isa
from torch._inductor.virtualized import V

from decomps.inductor.codegen.kernels import SERIES
from decomps.inductor.codegen.node_kinds import (
    is_batch_parallel,
    is_contiguous_in,
    is_ours,
    is_segment_reduction,
    is_sequential,
    segment_bounds,
    size_hint,
)

_NO_STATISTICS = [cpp.KernelOpStats()] if hasattr(cpp, "KernelOpStats") else []
_LONG_LOOP = 1 << 10
_MOST_VECTORS = 8
_WIDE_DTYPES = (torch.float32, torch.bfloat16, torch.int64)
# Inductor compiles these for any number of vectors at once.
_WIDE_OPS = {
    *("load", "store", "store_reduction", "reduction", "constant", "index_expr", "masked", "where"),
    *("add", "sub", "mul", "fma", "truediv", "neg", "abs", "relu", "floor", *SERIES),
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
    needs_registers = any(body.has_op(name) for body in bodies for name in SERIES)
    return _MOST_VECTORS // 2 if needs_registers else _MOST_VECTORS


def _finds_places(bodies: Any) -> bool:
    """Inductor would forgo vectors for the interleaved coordinates, though rounding them pays."""
    is_plain = all(map(_can_widen, bodies)) and _stored_dtypes(bodies) <= {*_WIDE_DTYPES}
    return is_plain and any(body.has_op("floor") for body in bodies)


def _column_loop(node: Any) -> list[int]:
    """The last loop outside the reduction, if there is one that stays within a run."""
    kept = node._body.iter_vars
    is_column = kept and all(kept[-1] not in at.free_symbols for _, at in segment_bounds(node))
    return [len(kept) - 1] if is_column else []


def tiling_selector(nodes: Any) -> type[Any]:
    """What chooses the loop that gets vectors, and their lanes."""
    bodies = [node._body for node in nodes]

    class Tiling(cpp.TilingSelect):
        def select_tiling(self, functions: Any, sizes: Any) -> Any:
            kept, reduced = max(sizes, key=lambda groups: len(groups[1]))
            ranges = [*kept, *reduced]
            candidates = [loop for loop in (len(ranges) - 1, len(kept) - 1) if loop > 0]
            if is_segment_reduction(nodes[0]):
                candidates = _column_loop(nodes[0])
            along = [i for i in candidates if all(is_contiguous_in(body, i) for body in bodies)]
            if along:
                lanes, width = pick_vec_isa().nelements(torch.float32), size_hint(ranges[along[0]])
                if width and width % lanes == 0 and all(map(_can_widen, bodies)):
                    # A row's indices are read again in every step, so few steps are faster. A
                    # symbolic width seldom changes, and one that does ends in a masked step.
                    lanes *= math.gcd(_most_vectors(bodies), width // lanes)
                return [lanes], along[:1], *_NO_STATISTICS
            factors, loops, *statistics = super().select_tiling(functions, sizes)
            if is_segment_reduction(nodes[0]):
                return factors[: len(candidates)], candidates[: len(factors)], *statistics
            if not any(body.indirect_vars for body in bodies) and not is_sequential(nodes[0]):
                if not factors and kept and not reduced and _finds_places(bodies):
                    factors, loops = [pick_vec_isa().nelements(torch.float32)], [len(ranges) - 1]
                return factors, loops, *statistics
            # Inductor miscompiles square tiles whose indices come from a tensor, and its vectors
            # of indices pay only beside a costly function.
            is_costly = size_hint(math.prod(ranges)) >= _LONG_LOOP and any(
                body.has_op(name) for body in bodies for name in ("exp", "log")
            )
            if (
                is_sequential(nodes[0])
                or is_batch_parallel(nodes[0])
                or (any(map(is_ours, nodes)) and not is_costly)
            ):
                return [], [], *statistics
            return factors[-1:], loops[-1:], *statistics

    return Tiling
