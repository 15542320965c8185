"""Nodes of Inductor's IR whose loops must stay as they are written."""

from collections.abc import Callable, Sequence
from typing import Any

from torch._inductor import ir, lowering
from torch._inductor.virtualized import V, ops


class Additions(ir.Scatter):
    """A scatter whose `inner_fn` gives any number of places, each with a value to add there."""

    def store_output(self, output_name: Any, indexer: Any, vars: Any) -> None:
        for place, value in self.inner_fn(vars):
            ops.store(output_name, indexer(place), value, mode=self.scatter_mode)


class Nested(Additions):
    """Additions whose loops Inductor leaves in the order of their ranges."""


class InOrder(Nested):
    """Additions that read what earlier steps have added.

    Our scheduling runs them in order, fused with nothing, and with vectors only along a row.
    """


class ByBatch(Nested):
    """Additions whose first loop never returns to a place, so threads can share it."""


class InOrderByBatch(InOrder, ByBatch):
    pass


@ir.ir_dataclass
class OverRuns(ir.Reduction):
    """A reduction whose terms are its identity, except between the two buffers of `bounds`."""

    bounds: Sequence[str]

    def stored(self) -> Any:
        layout = ir.FixedLayout(self.device, self.dtype, self.ranges)
        return ir.TensorBox.create(
            _registered(_NestedAsWritten(name=None, layout=layout, data=self))
        )


def _registered(buffer: Any) -> Any:
    buffer.name = V.graph.register_buffer(buffer)
    V.graph.register_operation(buffer)
    return buffer


class _NestedAsWritten(ir.ComputedBuffer):
    @staticmethod
    def _apply_loop_reordering(index_vars: Any, support_vars: Any, sizes: Any, *_: Any) -> Any:  # type: ignore[override]
        order = list(range(len(sizes)))
        return list(sizes), ir.same_reorder(order), ir.inverse_reorder(order)


def new_target(like: Any, sizes: Sequence[Any], fill: float | None = None) -> Any:
    """Made in the lowering, it is nothing that the partitioner could save for the backward."""
    options = {"dtype": like.get_dtype(), "device": like.get_device()}
    if fill is None:
        return lowering.empty_strided(sizes, None, **options)
    filled = lowering.full(sizes, fill, **options)
    filled.realize()
    return ir.ExternKernel.require_contiguous(filled)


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
    nest = _NestedAsWritten if issubclass(kind, Nested) else ir.ComputedBuffer
    _registered(nest(name=None, layout=ir.MutationLayoutSHOULDREMOVE(target), data=scatter))
    return target
