"""The bounds of our C++ loops, and how threads share them."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import sympy
from torch._inductor.codegen import cpp
from torch._inductor.cpu_vec_isa import invalid_vec_isa
from torch._inductor.utils import IndentedBuffer

from decomps.inductor import hooks
from decomps.inductor.instructions import ScalarLoop, TileLoop, VectorLoop
from decomps.inductor.nodes import (
    bounds_of_run,
    is_about_indices,
    is_by_batch,
    is_in_order,
    is_ours,
    is_over_runs,
    size_hint,
)
from decomps.inductor.vectors import tiling_selector

_SHORT_SUM = 16
"""A sum is not worth its own threads unless it has this many times more terms than results."""
_CATCH = """} catch (...) {
#pragma omp critical
failure = std::current_exception();
}"""


def _is_tuned(node: Any) -> bool:
    return node._body.indirect_vars or is_in_order(node) or is_over_runs(node) or is_ours(node)


def _lines(text: str) -> IndentedBuffer:
    buffer = IndentedBuffer()
    buffer.splice(text)
    return buffer


class Loops(cpp.CppKernelProxy):
    kernel_cls, vec_kernel_cls, tile2d_kernel_cls = ScalarLoop, VectorLoop, TileLoop
    loop_nest: Any
    _by_batch = _is_ours = False
    _runs = 0
    """How many there are, if the last loop has been narrowed to one."""

    def decide_parallel_depth(self, max_parallel_depth: Any, threads: int) -> Any:
        if self._by_batch:
            return cpp.ParallelDepth(parallel_depth=int(threads > 1), start_depth=0)
        if self._runs and not self.reduction_depth:
            return cpp.ParallelDepth(parallel_depth=0, start_depth=0)
        # Inductor counts a loop shorter than a vector as no step at all. It would then start its
        # threads for the sum inside, anew for every element: hundreds of times slower.
        inner, sizes = max_parallel_depth.start_depth, [*map(size_hint, self.call_ranges or ())]
        if inner and _SHORT_SUM * math.prod(sizes[:inner]) > sizes[inner]:
            max_parallel_depth = cpp.ParallelDepth(parallel_depth=inner, start_depth=0)
        return super().decide_parallel_depth(max_parallel_depth, threads)

    def size_hint(self) -> Any:
        """The work, by which Inductor decides on threads. Each row is in one run only."""
        return super().size_hint() // max(1, self._runs)

    def codegen_nodes(self, nodes: Any) -> None:
        self._by_batch, self._is_ours = any(map(is_by_batch, nodes)), any(map(is_ours, nodes))
        if all(map(is_about_indices, nodes)):
            self.picked_vec_isa = invalid_vec_isa
        if not any(map(_is_tuned, nodes)):
            return super().codegen_nodes(nodes)
        with hooks.tiling(tiling_selector(nodes)), hooks.one_thread(self._by_batch):
            super().codegen_nodes(nodes)
        if len(nodes) == 1 and is_over_runs(nodes[0]) and nodes[0]._body.reduce_vars:
            self._narrow_to_run(nodes[0])

    def _narrow_to_run(self, node: Any) -> None:
        self._runs = max(1, size_hint(node.node.data.ranges[0]))
        renamed = dict(zip(node._body.var_ranges, self.itervars, strict=True))
        places = self.loop_nest.loops[-1]
        places.offset, places.size = (
            sympy.Symbol(f"{self.args.input(name)}[{self.index_to_str(at.xreplace(renamed))}]")
            for name, at in bounds_of_run(node)
        )

    def _parts(self) -> Iterator[None]:
        """A last, shorter step gets loops of its own. In shared ones it keeps sums in memory."""
        loops = self.loop_nest.loops or []
        tiled = [loop for loop in loops if loop.simd_vec]
        is_outside_sum = len(tiled) == 1 and loops[-1].is_reduction and not tiled[0].is_reduction
        if not (self._is_ours and is_outside_sum) or tiled[0].tiled_size in (0, tiled[0].size):
            yield
            return
        (loop,), (main, tail), suffix = tiled, self.kernels, self.reduction_suffix
        size, loop.size, main.active_ranges = loop.size, loop.tiled_size, {}
        self.kernels, self.reduction_suffix = [main], main.reduction_suffix
        yield
        loop.offset, loop.size = loop.tiled_size, size
        self.kernels, self.reduction_suffix = [tail], suffix
        yield

    @contextlib.contextmanager
    def _raising_afterwards(self, code: Any, worksharing: Any) -> Iterator[None]:
        """A bad index in what is fused into the loop would else end the process."""
        prefix = self.reduction_prefix
        self.reduction_prefix = _lines("try {") + prefix
        self.reduction_suffix += _lines(_CATCH)
        worksharing.close()
        with code.indent():
            code.writeline("std::exception_ptr failure;")
            yield
            worksharing.close()
            code.writeline("if (failure) std::rethrow_exception(failure);")
        self.reduction_prefix = prefix

    def codegen_loops(self, code: Any, worksharing: Any) -> None:
        for _ in self._parts():
            guard = self._raising_afterwards(code, worksharing)
            with guard if self._runs else contextlib.nullcontext():
                super().codegen_loops(code, worksharing)
