"""Nodes of Inductor's IR whose loops must stay as they are written."""

from collections.abc import Callable, Sequence
from typing import Any

from torch._inductor import ir, lowering
from torch._inductor.virtualized import V, ops


class MultiScatter(ir.Scatter):
    """A scatter whose `inner_fn` gives any number of places, each with a value to add there."""

    def store_output(self, output_name: Any, indexer: Any, vars: Any) -> None:
        for place, value in self.inner_fn(vars):
            ops.store(output_name, indexer(place), value, mode=self.scatter_mode)


class FixedNestScatter(MultiScatter):
    """A scatter whose loops Inductor may not reorder."""


class SequentialScatter(FixedNestScatter):
    """A scatter that reads what its earlier iterations have stored.

    Our scheduling runs it in order, fuses it with nothing, and vectorizes it only along a row.
    """


class BatchParallelScatter(FixedNestScatter):
    """A scatter whose batch items write to disjoint places, so threads need no atomic additions."""


class BatchRecurrence(SequentialScatter, BatchParallelScatter):
    """Sequential within each batch item, and parallel across them."""


@ir.ir_dataclass
class SegmentReduction(ir.Reduction):
    """A reduction whose terms are its identity, except between the two buffers of `bounds`."""

    bounds: Sequence[str]

    def stored(self) -> Any:
        layout = ir.FixedLayout(self.device, self.dtype, self.ranges)
        return ir.TensorBox.create(
            _registered(_FixedNestBuffer(name=None, layout=layout, data=self))
        )


def _registered(buffer: Any) -> Any:
    buffer.name = V.graph.register_buffer(buffer)
    V.graph.register_operation(buffer)
    return buffer


class _FixedNestBuffer(ir.ComputedBuffer):
    @staticmethod
    def _apply_loop_reordering(index_vars: Any, support_vars: Any, sizes: Any, *_: Any) -> Any:  # type: ignore[override]
        order = list(range(len(sizes)))
        return list(sizes), ir.same_reorder(order), ir.inverse_reorder(order)


def new_target(like: Any, sizes: Sequence[Any], fill: float | None = None) -> Any:
    """A tensor to scatter into. As it is no node of the graph, the partitioner cannot save it."""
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
    kind: type[MultiScatter] = MultiScatter,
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
    nest = _FixedNestBuffer if issubclass(kind, FixedNestScatter) else ir.ComputedBuffer
    _registered(nest(name=None, layout=ir.MutationLayoutSHOULDREMOVE(target), data=scatter))
    return target
