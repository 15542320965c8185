"""Packed sequences: step after step, the rows of those sequences that are long enough."""

import weakref
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from metas import checks
from metas.checks import Size, require
from metas.compat import tracing
from metas.outputs import opt_in_unbacked_size
from metas.registry import composite, derivative, meta

Pair = tuple[Tensor, Tensor]
_READS = "reads batch_sizes"
# For each ShapeEnv: the number of sequences in a packing, by the symbol for its longest length.
_batches = weakref.WeakKeyDictionary[Any, dict[Any, Size]]()


def _known_batch(batch_sizes: Tensor) -> Size | None:
    if isinstance(longest := batch_sizes.shape[0], int):
        return None
    return _batches.get(longest.node.shape_env, {}).get(longest.node.expr)


class Packing:
    """Converts between the packed rows of `data` and a tensor of (step, sequence, ...)."""

    def __init__(
        self, batch_sizes: Tensor, batch: Size, data: Tensor, rows: Size | None = None
    ) -> None:
        """`rows` is the number of packed rows, where `data` is not packed yet."""
        checks.rank("batch_sizes", batch_sizes, 1)
        checks.dtype("batch_sizes", batch_sizes, (torch.int64,))
        require(batch_sizes.shape[0] > 0, "batch_sizes must not be empty")
        if (known := _known_batch(batch_sizes)) is not None:
            require(batch == known, "hx must have a row for each of the {} sequences", known)
        self.batch, self.rows = batch, data.shape[0] if rows is None else rows
        sizes = batch_sizes.to(data.device)
        sequences = torch.arange(batch, device=data.device)
        self.active = sequences < sizes[:, None]
        text = "batch_sizes must start at the size of the batch, and add up to the rows of data"
        checks.raise_if_any((sizes[0] != batch) | (sizes.sum() != self.rows), text)
        places = (sizes.cumsum(0) - sizes)[:, None] + sequences
        self._row_indices = places.masked_fill(~self.active, self.rows).flatten()

    def padded(self, rows: Tensor, fill: float = 0) -> Tensor:
        spare = F.pad(rows, [0, 0] * (rows.ndim - 1) + [0, 1], value=fill)
        return spare.index_select(0, self._row_indices).view(*self.active.shape, *rows.shape[1:])

    def packed(self, padded: Tensor) -> Tensor:
        slots = torch.arange(self._row_indices.shape[0], device=padded.device)
        sources = slots.new_zeros(self.rows + 1).scatter(0, self._row_indices, slots)
        return padded.flatten(0, 1).index_select(0, sources.narrow(0, 0, self.rows))


@meta(
    "aten._pack_padded_sequence",
    replaces="wrong shapes, and gives batch_sizes the input's dtype",
    any_device=["lengths"],
)
def pack_padded_sequence(input: Tensor, lengths: Tensor, batch_first: bool) -> Pair:
    require(input.ndim >= 2 and input.numel() > 0, "input must be at least 2-D, and not empty")
    checks.shape("lengths", lengths, (input.shape[0 if batch_first else 1],))
    checks.dtype("lengths", lengths, (torch.int64,))
    rows, longest = (opt_in_unbacked_size() for _ in range(2))
    if not isinstance(longest, int):
        bound_packed_sizes(rows, longest, input.shape[batch_first], lengths.shape[0])
    return input.new_empty((rows, *input.shape[2:])), lengths.new_empty(longest)


def bound_packed_sizes(rows: Size, longest: Size, steps: Size, batch: Size) -> None:
    """Tell the trace all that is known of a packing without its data."""
    for size, most in ((longest, steps), (rows, steps * batch)):
        require(size > 0, "lengths must be greater than 0")
        for bound in filter(None, (checks.upper_bound(most), most)):
            require(size <= bound, "lengths must not exceed the length of the input")
    if not isinstance(longest, int):
        _batches.setdefault(longest.node.shape_env, {})[longest.node.expr] = batch


def _is_traced(*_args: object) -> bool:
    return tracing.is_tracing() or tracing.active_fake_mode() is not None


def batch_sizes_of(lengths: Tensor, steps: Size) -> Tensor:
    return (torch.arange(steps, device=lengths.device)[:, None] < lengths).sum(1)


@derivative(
    "aten._pack_padded_sequence",
    saves=["lengths"],
    constant_outputs=[1],
    when=_is_traced,
    replaces=_READS,
)
def unpacked_gradient(grads: Pair, call: SimpleNamespace) -> dict[str, Tensor]:
    sizes = batch_sizes_of(call.lengths, call.input[call.batch_first])
    padded = Packing(sizes, call.lengths.shape[0], grads[0], call.output[0][0]).padded(grads[0])
    return {"input": padded.transpose(0, 1) if call.batch_first else padded}


def _padded_batch_sizes(batch_sizes: Tensor, steps: Size) -> Tensor:
    require(batch_sizes.shape[0] <= steps, "the padded length must reach the longest sequence")
    places = torch.arange(batch_sizes.shape[0], device=batch_sizes.device)
    return batch_sizes.new_zeros(steps).scatter(0, places, batch_sizes)


@composite("aten._pad_packed_sequence", when=_is_traced, replaces=_READS)
def pad_packed_sequence(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: float, total_length: int
) -> Pair:
    if (batch := _known_batch(batch_sizes)) is None:
        with tracing.allow_scalar_outputs(tracing.active_fake_mode()):
            batch = torch.ops.aten._local_scalar_dense(batch_sizes[0])
        require(batch > 0, "batch_sizes must be positive")
    if total_length > 0:
        batch_sizes = _padded_batch_sizes(batch_sizes, total_length)
    packing = Packing(batch_sizes, batch, data)
    padded, lengths = packing.padded(data, padding_value), packing.active.sum(0)
    return padded.transpose(0, 1) if batch_first else padded, lengths.to(batch_sizes.device)
