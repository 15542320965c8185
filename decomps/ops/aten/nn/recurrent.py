"""The loops of recurrent layers, and packing their sequences."""

from typing import Any

from torch import Tensor

from decomps.blocks import loops
from decomps.blocks.data_dependent import raise_if_any, read_size
from decomps.blocks.segments import lengths_of
from decomps.core.registry import decomposition
from metas.checks import Size
from metas.ops.aten import recurrence
from metas.ops.aten.packing import Packing, batch_sizes_of, bound_packed_sizes


def _scan_for(length: Size) -> recurrence.Scan:
    loops.decline_unless_loopable(length)
    return loops.recurrence


@decomposition("metas.recurrence")
def states(cell: str, gates: Tensor, *rest: Any) -> Tensor:
    return recurrence.states(cell, gates, *rest, scan=_scan_for(gates.shape[0]))  # type: ignore[misc]


@decomposition("metas.recurrence_backward")
def state_gradients(cell: str, grad: Tensor, *rest: Any) -> Tensor:
    return recurrence.state_gradients(cell, grad, *rest, scan=_scan_for(grad.shape[0]))  # type: ignore[misc]


@decomposition("aten._pack_padded_sequence", upcast=False)
def pack_padded_sequence(input: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, ...]:
    input = input.transpose(0, 1) if batch_first else input
    steps, batch = input.shape[:2]
    raise_if_any(lengths <= 0, "lengths must be greater than 0")
    raise_if_any(lengths_of(lengths) > 0, "lengths must be sorted in decreasing order")
    raise_if_any(lengths > steps, "lengths must not exceed the length of the input")
    rows, longest = read_size(lengths.sum()), read_size(lengths[0])
    bound_packed_sizes(rows, longest, steps, batch)
    batch_sizes = batch_sizes_of(lengths, steps)
    return Packing(batch_sizes, batch, input, rows).packed(input), batch_sizes.narrow(0, 0, longest)
