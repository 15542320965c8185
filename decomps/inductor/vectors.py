"""Which loops that gather or scatter get vectors, and how wide."""

import math
from typing import Any

import torch
from torch._inductor.codegen import cpp
from torch._inductor.cpu_vec_isa import invalid_vec_isa, pick_vec_isa
from torch._inductor.virtualized import V

from decomps.inductor import hooks
from decomps.inductor.instructions import TileLoop, VectorLoop
from decomps.inductor.nodes import (
    is_about_indices,
    is_by_batch,
    is_in_order,
    is_ours,
    size_hint,
    walks_along_rows,
)

_NO_STATISTICS = [cpp.KernelOpStats()] if hasattr(cpp, "KernelOpStats") else []
_LONG_LOOP = 1 << 10
_MOST_VECTORS = 8
_SHORT_SUM = 16
"""A sum is not worth its own threads unless it has this many times more terms than results."""
_WIDE_DTYPES = (torch.float32, torch.bfloat16, torch.int64)
# Inductor compiles these for any number of vectors at once.
_WIDE_OPS = {
    *("load", "store", "store_reduction", "reduction", "constant", "index_expr", "masked", "where"),
    *("add", "sub", "mul", "fma", "truediv", "neg", "abs", "relu", "exp", "sigmoid", "floor"),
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
    return 2 if torch.bfloat16 in _stored_dtypes(bodies) else _MOST_VECTORS


def _finds_places(bodies: Any) -> bool:
    """Inductor would forgo vectors for the interleaved coordinates, though rounding them pays."""
    is_plain = all(map(_can_widen, bodies)) and _stored_dtypes(bodies) <= {*_WIDE_DTYPES}
    return is_plain and any(body.has_op("floor") for body in bodies)


def _tiling(nodes: Any) -> type[Any]:
    bodies = [node._body for node in nodes]

    class Tiling(cpp.TilingSelect):
        def select_tiling(self, functions: Any, sizes: Any) -> Any:
            kept, reduced = max(sizes, key=lambda groups: len(groups[1]))
            ranges = [*kept, *reduced]
            candidates = [loop for loop in (len(ranges) - 1, len(kept) - 1) if loop > 0]
            along = [i for i in candidates if all(walks_along_rows(body, i) for body in bodies)]
            if along:
                lanes, width = pick_vec_isa().nelements(torch.float32), size_hint(ranges[along[0]])
                if width and width % lanes == 0 and all(map(_can_widen, bodies)):
                    # A row's indices are read again in every step, so few steps are faster. A
                    # symbolic width seldom changes, and one that does ends in a masked step.
                    lanes *= math.gcd(_most_vectors(bodies), width // lanes)
                return [lanes], along[:1], *_NO_STATISTICS
            factors, loops, *statistics = super().select_tiling(functions, sizes)
            if not any(body.indirect_vars for body in bodies) and not is_in_order(nodes[0]):
                if not factors and kept and not reduced and _finds_places(bodies):
                    factors, loops = [pick_vec_isa().nelements(torch.float32)], [len(ranges) - 1]
                return factors, loops, *statistics
            # Inductor miscompiles square tiles whose indices come from a tensor, and its vectors
            # of indices pay only beside a costly function.
            is_costly = size_hint(math.prod(ranges)) >= _LONG_LOOP and any(
                body.has_op(name) for body in bodies for name in ("exp", "log")
            )
            if (
                is_in_order(nodes[0])
                or is_by_batch(nodes[0])
                or (any(map(is_ours, nodes)) and not is_costly)
            ):
                return [], [], *statistics
            return factors[-1:], loops[-1:], *statistics

    return Tiling


class Loops(cpp.CppKernelProxy):
    vec_kernel_cls, tile2d_kernel_cls = VectorLoop, TileLoop
    _by_batch = False

    def decide_parallel_depth(self, max_parallel_depth: Any, threads: int) -> Any:
        if self._by_batch:
            return cpp.ParallelDepth(parallel_depth=int(threads > 1), start_depth=0)
        # Inductor counts a loop shorter than a vector as no step at all. It would then start its
        # threads for the sum inside, anew for every element: hundreds of times slower.
        inner, sizes = max_parallel_depth.start_depth, [*map(size_hint, self.call_ranges or ())]
        if inner and _SHORT_SUM * math.prod(sizes[:inner]) > sizes[inner]:
            max_parallel_depth = cpp.ParallelDepth(parallel_depth=inner, start_depth=0)
        return super().decide_parallel_depth(max_parallel_depth, threads)

    def codegen_nodes(self, nodes: Any) -> None:
        self._by_batch = any(map(is_by_batch, nodes))
        if all(map(is_about_indices, nodes)):
            self.picked_vec_isa = invalid_vec_isa
        if not any(
            node._body.indirect_vars or is_in_order(node) or is_ours(node) for node in nodes
        ):
            return super().codegen_nodes(nodes)
        with hooks.tiling(_tiling(nodes)), hooks.one_thread(self._by_batch):
            return super().codegen_nodes(nodes)
