"""How Inductor is to write the CPU loops that gather, scatter and check."""

from __future__ import annotations

import functools
import math
from typing import Any

import sympy
import torch
from torch._inductor import config, ir
from torch._inductor.codegen import cpp
from torch._inductor.cpu_vec_isa import invalid_vec_isa, pick_vec_isa
from torch._inductor.dependencies import MemoryDep
from torch._inductor.loop_body import MemoryUsageType
from torch._inductor.virtualized import V

from decomps.frontends.inductor.hooks import patched
from decomps.frontends.inductor.scatters import ByBatch, InOrder

_ONE_THREAD = {"cpp.threads": 1, "cpp.dynamic_threads": False}
_CACHED_ELEMENTS = 1 << 22
_FEW_BYTES = 1 << 16
_SLACK = 1.1
_LONG_LOOP = 1 << 10
_MOST_VECTORS = 8
# Inductor compiles these for any number of vectors at once.
_WIDE_OPS = {
    *("load", "store", "store_reduction", "reduction", "constant", "index_expr", "masked", "where"),
    *("add", "sub", "mul", "truediv", "neg", "abs", "relu", "exp", "sigmoid", "floor", "to_dtype"),
    *("eq", "ne", "lt", "le", "gt", "ge", "logical_and", "maximum", "minimum", "check_bounds"),
    *("logical_not", "logical_or", "bitwise_and", "bitwise_or", "bitwise_not"),
    *("get_index", "ops", "output"),
}


def size_hint(expression: Any) -> int:
    """A size from data is taken to be large."""
    known = V.graph.sizevars.shape_env.size_hint(sympy.sympify(expression), allow_none=True)
    return int(known) if known is not None and known.is_number else 1 << 16


def _accumulates(node: Any) -> bool:
    return any(getattr(write, "mode", None) == "atomic_add" for write in node.read_writes.writes)


def _is_in_order(node: Any) -> bool:
    return isinstance(getattr(node.node, "data", None), InOrder)


def _is_by_batch(node: Any) -> bool:
    """Whether the scatter is one by batch, and Inductor has left the batch its outermost loop."""
    if not isinstance(getattr(node.node, "data", None), ByBatch) or len(node._body.var_ranges) < 2:
        return False
    (batch, extent), layout = (
        next(iter(node._body.var_ranges.items())),
        node.node.layout.real_layout(),
    )
    places = [write.index_name for write in node._body.memory_usage[MemoryUsageType.STORE]]
    steps = {sympy.expand(node._body.indexing_exprs[place]).coeff(batch) for place in places}
    return extent == layout.size[0] and steps == {sympy.expand(layout.stride[0])}


def _fills_for_scatter(node: Any) -> bool:
    """Filled on other threads, the buffer of a scatter would lie in other cores' caches."""
    users = (user.node for output in node.get_outputs() for user in output.users)
    return size_hint(node.node.get_numel()) <= _CACHED_ELEMENTS and any(
        not node.get_buffer_names().isdisjoint(output.get_mutations())
        for user in users
        if hasattr(user, "read_writes") and _accumulates(user) and not _is_by_batch(user)
        for output in user.get_outputs()
    )


def _is_ours(node: Any) -> bool:
    return any(
        str(origin.meta.get("original_aten")) in Scheduling.ours for origin in node.node.origins
    )


def _is_about_indices(node: Any) -> bool:
    """As vectors, the 64-bit arithmetic of our index maps is no faster, and slow to compile."""
    touched = (dep for dep in node.read_writes.reads_and_writes() if isinstance(dep, MemoryDep))
    dtypes = [V.graph.get_dtype(dep.name) for dep in touched]
    return _is_ours(node) and not any(dtype.is_floating_point for dtype in dtypes)


def _walks_along_rows(body: Any, loop: int) -> bool:
    """Whether that loop touches nothing but consecutive float32s."""
    if loop >= len(body.var_ranges):
        return False
    column = [*body.var_ranges][loop]
    for entry in (entry for entries in body.memory_usage.values() for entry in entries):
        index = body.indexing_exprs[entry.index_name]
        if column in index.free_symbols and (
            column in (index - column).free_symbols
            or entry.buffer_name is None
            or V.graph.get_dtype(entry.buffer_name) != torch.float32
        ):
            return False
    return True


def _can_widen(body: Any) -> bool:
    for block in (body.root_block, *body.subblocks.values()):
        for node in block.graph.nodes:
            is_structure = node.target.startswith(("masked_subblock", "set_indirect"))
            if not (is_structure or node.target in _WIDE_OPS):
                return False
            if node.target == "reduction" and node.args[3] != "sum":
                return False
            if node.target == "to_dtype" and node.args[2] not in (torch.float32, torch.int64):
                return False
    return True


def _tiling(nodes: Any) -> type[Any]:
    bodies = [node._body for node in nodes]

    class Tiling(cpp.TilingSelect):
        def select_tiling(self, functions: Any, sizes: Any) -> Any:
            factors, loops, *statistics = super().select_tiling(functions, sizes)
            kept, reduced = max(sizes, key=lambda groups: len(groups[1]))
            ranges = [*kept, *reduced]
            candidates = [loop for loop in (len(ranges) - 1, len(kept) - 1) if loop > 0]
            along = [i for i in candidates if all(_walks_along_rows(body, i) for body in bodies)]
            if along:
                lanes, width = pick_vec_isa().nelements(torch.float32), ranges[along[0]]
                if width.is_number and width % lanes == 0 and all(map(_can_widen, bodies)):
                    # A row's indices are read again in every step, so few steps are faster.
                    lanes *= math.gcd(_MOST_VECTORS, int(width) // lanes)
                return [lanes], along[:1], *(type(each)() for each in statistics)
            if not any(body.indirect_vars for body in bodies) and not _is_in_order(nodes[0]):
                return factors, loops, *statistics
            # Inductor miscompiles square tiles whose indices come from a tensor, and its vectors
            # of indices pay only beside a costly function.
            is_costly = size_hint(math.prod(ranges)) >= _LONG_LOOP and any(
                body.has_op(name) for body in bodies for name in ("exp", "log")
            )
            if (
                _is_in_order(nodes[0])
                or _is_by_batch(nodes[0])
                or (any(map(_is_ours, nodes)) and not is_costly)
            ):
                return [], [], *statistics
            return factors[-1:], loops[-1:], *statistics

    return Tiling


class _VectorLoop(cpp.CppVecKernel):
    def _get_vec_load_line(self, var: str, index: Any, dtype: Any, load_mask: Any = None) -> Any:
        # Under a mask that is one value for the whole vector, the load is in a branch already.
        is_needed = load_mask is not None and load_mask.is_vec
        return super()._get_vec_load_line(var, index, dtype, load_mask if is_needed else None)


class _TileLoop(cpp.CppTile2DKernel, _VectorLoop):
    """Inductor expects its tile kernel to be a kind of its vector kernel."""


class _Loops(cpp.CppKernelProxy):
    _by_batch = False

    def decide_parallel_depth(self, max_parallel_depth: Any, threads: int) -> Any:
        if not self._by_batch:
            return super().decide_parallel_depth(max_parallel_depth, threads)
        return cpp.ParallelDepth(parallel_depth=int(threads > 1), start_depth=0)

    def codegen_nodes(self, nodes: Any) -> None:
        self._by_batch = any(map(_is_by_batch, nodes))
        if all(map(_is_about_indices, nodes)):
            self.picked_vec_isa = invalid_vec_isa
        if not any(
            node._body.indirect_vars or _is_in_order(node) or _is_ours(node) for node in nodes
        ):
            return super().codegen_nodes(nodes)
        self.vec_kernel_cls, self.tile2d_kernel_cls = _VectorLoop, _TileLoop
        additions = config.patch(_ONE_THREAD if self._by_batch else {})
        with patched(cpp, TilingSelect=_tiling(nodes)), additions:
            return super().codegen_nodes(nodes)


class Scheduling(cpp.CppScheduling):
    """Runs two kinds of loop on one thread.

    On several threads, Inductor accumulates a scatter with a compare-and-swap for every element;
    on one, it adds whole vectors. And a check that fails in a parallel region ends the process.
    """

    kernel_proxy_cls = _Loops
    scheduler: Any
    ours: frozenset[str] = frozenset()
    """The ops that may have been lowered by our decompositions."""
    scatters_alone = True

    def _is_serial(self, node: Any) -> bool:
        if _is_by_batch(node):
            return False
        is_scatter = self.scatters_alone and (_accumulates(node) or _fills_for_scatter(node))
        return is_scatter or _is_in_order(node) or node._body.has_op("device_assert_async")

    def _keeps_apart(self, *nodes: Any) -> bool:
        """A scatter would hold the other loop to its one thread. And a loop that reads across
        rows would cost one of ours, which sums along them, its vectors. Two sums of whole rows
        would both be stored before the input of either is freed."""
        parts = [part for node in nodes for part in node.get_nodes()]
        if any(part.is_template() for part in parts):
            return False
        sums = [p for p in parts if p.is_reduction() and p._body.indirect_vars and _is_ours(p)]
        last = len(sums[0]._body.var_ranges) - 1 if sums else 0
        is_spoiled = last and len({_walks_along_rows(p._body, last) for p in parts}) > 1
        is_spoiled = is_spoiled or (len(sums) > 1 and last > 1 and len(sums[0].get_ranges()[0]) > 1 and _walks_along_rows(sums[0]._body, last - 1))
        return bool(is_spoiled) or any(_accumulates(p) or _is_in_order(p) for p in parts)

    def can_fuse_horizontal(self, node1: Any, node2: Any) -> bool:
        return not self._keeps_apart(node1, node2) and super().can_fuse_horizontal(node1, node2)

    def can_fuse_vertical(self, node1: Any, node2: Any) -> bool:
        return not self._keeps_apart(node1, node2) and super().can_fuse_vertical(node1, node2)

    def ready_to_flush(self) -> bool:
        """A C++ function gets all its buffers at once, and each costs a run of the compiler.

        So it ends where the buffers that it could free would else raise the peak.
        """
        nodes = self.kernel_group.scheduled_nodes
        if super().ready_to_flush() or not any(map(_is_ours, nodes)):
            return super().ready_to_flush()
        unneeded = self.scheduler.buffer_names_to_free - V.graph.removed_buffers
        kept = set(V.graph.get_output_names()) | V.graph.inplaced_to_remove
        spare = sum(map(self._bytes, unneeded - kept))
        following = self._bytes_in_use[self.scheduler.nodes.index(self.scheduler.current_node) + 1]
        return spare >= _FEW_BYTES and following + spare > _SLACK * max(self._bytes_in_use)

    def _bytes(self, name: str) -> int:
        """0 for what this graph does not own: arguments of the forward, views, mutated names."""
        buffer = V.graph.try_get_buffer(name)
        is_own = name in self.scheduler.name_to_buf or (
            V.graph.is_backward and not name.startswith(("primals", "tangents"))
        )
        if not is_own or not isinstance(buffer, ir.IRNode) or not buffer.has_tensor_output():
            return 0
        if (
            name in self.scheduler.mutation_renames
            or name in self.kernel_group.args.inplace_buffers
        ):
            return 0
        return size_hint(buffer.get_numel()) * buffer.get_dtype().itemsize

    @functools.cached_property
    def _bytes_in_use(self) -> list[int]:
        """During each node and after the last, if every buffer is freed as soon as it can be."""
        sizes = {name: self._bytes(name) for name in V.graph.graph_inputs}
        totals = []
        for node in self.scheduler.nodes:
            sizes |= {name: self._bytes(name) for name in node.get_buffer_names()}
            # What a node makes and uses up is never stored, or stored in place.
            local = node.get_buffer_names() & node.last_usage
            totals.append(sum(size for name, size in sizes.items() if name not in local))
            sizes = {name: size for name, size in sizes.items() if name not in node.last_usage}
        return [*totals, 0]

    def codegen_node(self, node: Any) -> None:
        if not any(map(self._is_serial, node.get_nodes())):
            return super().codegen_node(node)
        self.kernel_group.ws.close()
        with config.patch(_ONE_THREAD):
            return super().codegen_node(node)
