"""Which CPU loops are fused, which run on one thread, and where a C++ function ends."""

import functools
from typing import Any

from torch._inductor import ir
from torch._inductor.codegen import cpp
from torch._inductor.virtualized import V

from decomps.inductor.codegen import patches
from decomps.inductor.codegen.loops import LoopNest
from decomps.inductor.codegen.node_kinds import (
    accumulates,
    is_batch_parallel,
    is_ours,
    is_sequential,
    is_unfusible,
    size_hint,
)

_FEW_BYTES = 1 << 16
_SLACK = 1.1


class Scheduling(cpp.CppScheduling):
    """Runs scatters on one thread, and keeps peak memory low.

    On several threads, Inductor accumulates a scatter with a compare-and-swap for every element;
    on one, it adds whole vectors.
    """

    kernel_proxy_cls = LoopNest
    scheduler: Any
    serial_scatters = True

    def _is_serial(self, node: Any) -> bool:
        if is_batch_parallel(node):
            return False
        is_scatter = self.serial_scatters and accumulates(node)
        return is_scatter or is_sequential(node)

    def _keeps_apart(self, *nodes: Any) -> bool:
        """A scatter or a segment reduction has loops and threads that suit no other node."""
        parts = [part for node in nodes for part in node.get_nodes()]
        return not any(part.is_template() for part in parts) and any(map(is_unfusible, parts))

    def can_fuse_horizontal(self, node1: Any, node2: Any) -> bool:
        return not self._keeps_apart(node1, node2) and super().can_fuse_horizontal(node1, node2)

    def can_fuse_vertical(self, node1: Any, node2: Any) -> bool:
        return not self._keeps_apart(node1, node2) and super().can_fuse_vertical(node1, node2)

    def ready_to_flush(self) -> bool:
        """End the C++ function where buffers that could be freed would raise the peak memory.

        All buffers of one function are allocated before it is called, and freed after it returns.
        """
        if super().ready_to_flush() or not any(map(is_ours, self.kernel_group.scheduled_nodes)):
            return super().ready_to_flush()
        unneeded = self.scheduler.buffer_names_to_free - V.graph.removed_buffers
        freed = unneeded - self._outputs - V.graph.inplaced_to_remove
        spare, room = sum(map(self._bytes, freed)), self._room_after[self.scheduler.current_node]
        return spare >= _FEW_BYTES and spare > room

    @functools.cached_property
    def _outputs(self) -> frozenset[str]:
        return frozenset(V.graph.get_output_names())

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
    def _room_after(self) -> dict[Any, float]:
        """For each node, the bytes that the next one leaves below the allowed peak."""
        sizes = {name: self._bytes(name) for name in V.graph.graph_inputs}
        live, totals = sum(sizes.values()), []
        for node in self.scheduler.nodes:
            made = {name: self._bytes(name) for name in node.get_buffer_names()}
            # What a node makes and uses up is never stored, or stored in place.
            live += sum(size for name, size in made.items() if name not in node.last_usage)
            totals.append(live)
            live -= sum(sizes.pop(name, 0) for name in node.last_usage)
            sizes |= {name: size for name, size in made.items() if name not in node.last_usage}
        peak = _SLACK * max(totals)
        return {n: peak - t for n, t in zip(self.scheduler.nodes, [*totals[1:], 0], strict=True)}

    def codegen_node(self, node: Any) -> None:
        if not any(map(self._is_serial, node.get_nodes())):
            return super().codegen_node(node)
        self.kernel_group.ws.close()
        with patches.one_thread():
            return super().codegen_node(node)
