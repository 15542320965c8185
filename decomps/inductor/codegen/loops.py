"""The bounds of our C++ loops, and how threads share them."""

import math
from typing import Any

import sympy
from torch._inductor.codegen import cpp
from torch._inductor.cpu_vec_isa import invalid_vec_isa
from torch._inductor.virtualized import V

from decomps.inductor.codegen import exceptions, patches
from decomps.inductor.codegen.kernels import ScalarKernel, TileKernel, VectorKernel
from decomps.inductor.codegen.node_kinds import (
    computes_indices,
    is_batch_parallel,
    is_ours,
    is_segment_reduction,
    is_sequential,
    segment_bounds,
    size_hint,
)
from decomps.inductor.codegen.tiling import tiling_selector

_SHORT_SUM = 16
"""A sum is split among threads only if it has this many times more terms than results."""


def _needs_our_tiling(node: Any) -> bool:
    return (
        node._body.indirect_vars
        or is_sequential(node)
        or is_segment_reduction(node)
        or is_ours(node)
    )


class LoopNest(cpp.CppKernelProxy):
    kernel_cls, vec_kernel_cls, tile2d_kernel_cls = ScalarKernel, VectorKernel, TileKernel
    loop_nest: Any
    _is_batch_parallel = False
    _segments = 0
    """Their number, if the innermost loop has been narrowed to one segment."""

    def _must_be_serial(self) -> bool:
        """Threads cannot share a lone segment."""
        return bool(self._segments) and not self.reduction_depth

    def decide_parallel_depth(self, max_parallel_depth: Any, threads: int) -> Any:
        if self._is_batch_parallel:
            return cpp.ParallelDepth(parallel_depth=int(threads > 1), start_depth=0)
        if self._must_be_serial():
            return cpp.ParallelDepth(parallel_depth=0, start_depth=0)
        # Inductor counts a loop shorter than a vector as zero iterations. It would then parallelize
        # the sum inside that loop, and start the threads anew for every element.
        inner, sizes = max_parallel_depth.start_depth, [*map(size_hint, self.call_ranges or ())]
        if inner and _SHORT_SUM * math.prod(sizes[:inner]) > sizes[inner]:
            max_parallel_depth = cpp.ParallelDepth(parallel_depth=inner, start_depth=0)
        return super().decide_parallel_depth(max_parallel_depth, threads)

    def size_hint(self) -> Any:
        """The work, by which Inductor decides on threads. Each row is in one segment only."""
        return super().size_hint() // max(1, self._segments)

    def codegen_nodes(self, nodes: Any) -> None:
        self._is_batch_parallel = any(map(is_batch_parallel, nodes))
        if all(map(computes_indices, nodes)):
            self.picked_vec_isa = invalid_vec_isa
        if not any(map(_needs_our_tiling, nodes)):
            return super().codegen_nodes(nodes)
        with patches.tiling(tiling_selector(nodes)), patches.one_thread(self._is_batch_parallel):
            super().codegen_nodes(nodes)
        if len(nodes) == 1 and is_segment_reduction(nodes[0]) and nodes[0]._body.reduce_vars:
            self._narrow_to_segment(nodes[0])

    def _narrow_to_segment(self, node: Any) -> None:
        self._segments = max(1, size_hint(node.node.data.ranges[0]))
        renamed = dict(zip(node._body.var_ranges, self.itervars, strict=True))
        self.cse.name_prefix = "bound"  # the loop's body has variables of its own
        with V.set_kernel_handler(self):
            bounds = [self.load(name, at.xreplace(renamed)) for name, at in segment_bounds(node)]
        self.reduction_prefix.splice(self.loads)
        rows = self.loop_nest.loops[-1]
        rows.offset, rows.size = (sympy.Symbol(bound.name) for bound in bounds)

    def codegen_loops(self, code: Any, worksharing: Any) -> None:
        if self._must_be_serial():
            worksharing.close()
        start = len(code._lines)
        super().codegen_loops(code, worksharing)
        exceptions.rethrow_after_region(code, start, worksharing)
