"""Nodes of Inductor's IR that add to a buffer in place."""

from collections.abc import Callable, Sequence
from typing import Any

from torch._inductor import ir
from torch._inductor.virtualized import V, ops


class Additions(ir.Scatter):
    """A scatter whose `inner_fn` gives any number of places, each with a value to add there."""

    def store_output(self, output_name: Any, indexer: Any, vars: Any) -> None:
        for place, value in self.inner_fn(vars):
            ops.store(output_name, indexer(place), value, mode=self.scatter_mode)


class InOrder(Additions):
    """Additions that read what earlier steps have added.

    Our scheduling runs them in order, fused with nothing, and with vectors only along a row.
    """


class ByBatch(Additions):
    """Additions whose first loop is the first dimension of the target, so threads can share it."""


class InOrderByBatch(InOrder, ByBatch):
    pass


def scatter_into(
    target: Any,
    ranges: Sequence[Any],
    additions: Callable[..., Any],
    kind: type[Additions] = Additions,
    replace: bool = False,
) -> Any:
    """Add to `target`, a stored tensor that no other op reads; or `replace` its values."""
    scatter = kind(
        device=target.get_device(),
        dtype=target.get_dtype(),
        inner_fn=additions,
        ranges=ranges,
        output_indexer=list,
        scatter_mode=None if replace else "atomic_add",
    )
    buffer = ir.ComputedBuffer(
        name=None, layout=ir.MutationLayoutSHOULDREMOVE(target), data=scatter
    )
    buffer.name = V.graph.register_buffer(buffer)
    V.graph.register_operation(buffer)
    return target
