"""The derivatives of FBGEMM's leaf ops. None of them reads a size from a tensor."""

from collections.abc import Sequence
from types import SimpleNamespace as Call
from typing import Any

import torch
from torch import Tensor

from metas.checks import INEXACT, Size, guard_or_false
from metas.registry import derivative

fbgemm = torch.ops.fbgemm
Gradients = dict[str, Any]

_FAULT = "FBGEMM has none, or loses it or fixes sizes when traced"


def _padded(grad: Tensor, offsets: Sequence[Tensor], dense: torch.Size) -> Tensor:
    return fbgemm.jagged_to_padded_dense_forward(grad, offsets, dense[1 : len(offsets) + 1], 0.0)


def _unpadded(grad: Tensor, offsets: Sequence[Tensor], values: torch.Size) -> Tensor:
    return fbgemm.jagged_to_padded_dense_backward(grad, offsets, values[0])


@derivative("fbgemm.jagged_to_padded_dense_forward", saves=["offsets"], replaces=_FAULT)
def jagged_to_padded_dense(grad: Tensor, call: Call) -> Gradients:
    return {"values": _unpadded(grad, call.offsets, call.values).reshape(call.values)}


@derivative("fbgemm.jagged_to_padded_dense_backward", saves=["offsets"], replaces=_FAULT)
def jagged_to_padded_dense_backward(grad: Tensor, call: Call) -> Gradients:
    return {"grad_output": _padded(grad, call.offsets, call.grad_output)}


@derivative("fbgemm.dense_to_jagged_forward", saves=["x_offsets"], replaces=_FAULT)
def dense_to_jagged(grad: Tensor, call: Call) -> Gradients:
    return {"dense": _padded(grad, call.x_offsets, call.dense)}


@derivative("fbgemm.jagged_dense_elementwise_add", saves=["x_offsets"], replaces=_FAULT)
def add(grad: Tensor, call: Call) -> Gradients:
    padded = grad.sum_to_size(call.x_offsets[0].shape[0] - 1, *grad.shape[1:])
    return {"x_values": _unpadded(padded, call.x_offsets, call.x_values), "y": grad}


@derivative(
    "fbgemm.jagged_dense_elementwise_add_jagged_output", saves=["x_offsets"], replaces=_FAULT
)
def add_jagged_output(grads: Sequence[Any], call: Call) -> Gradients:
    return {"x_values": grads[0], "y": _padded(grads[0], call.x_offsets, call.y)}


@derivative(
    "fbgemm.jagged_dense_dense_elementwise_add_jagged_output_forward",
    saves=["x_offsets"],
    replaces=_FAULT,
)
def add_two(grad: Tensor, call: Call) -> Gradients:
    y_0, y_1 = (_padded(grad, call.x_offsets, shape) for shape in (call.y_0, call.y_1))
    return {"x_values": grad, "y_0": y_0, "y_1": y_1}


@derivative(
    "fbgemm.jagged_dense_elementwise_mul_forward",
    saves=["x_values", "x_offsets", "y"],
    replaces=_FAULT,
)
def mul(grad: Tensor, call: Call) -> Gradients:
    x = call.x_values.to(grad.dtype).expand(grad.shape)
    y = call.y.to(grad.dtype).expand(*call.y.shape[:-1], grad.shape[1])
    grads = fbgemm.jagged_dense_elementwise_mul_backward(grad, call.x_offsets, y, x)
    return {"x_values": grads[0], "y": grads[1]}


@derivative("fbgemm.jagged_softmax_forward", saves=["output", "x_offsets"], replaces=_FAULT)
def softmax(grad: Tensor, call: Call) -> Gradients:
    return {"values": fbgemm.jagged_softmax_backward(grad, call.output, call.x_offsets, call.max_L)}


@derivative(
    "fbgemm.jagged_dense_bmm_forward", saves=["x_values", "x_offsets", "y"], replaces=_FAULT
)
def dense_bmm(grad: Tensor, call: Call) -> Gradients:
    return {
        "x_values": fbgemm.jagged_dense_bmm_forward(grad, call.x_offsets, call.y.mT, call.max_L),
        "y": fbgemm.jagged_jagged_bmm_forward(call.x_values, grad, call.x_offsets, call.max_L),
    }


@derivative(
    "fbgemm.jagged_jagged_bmm_forward", saves=["x_values", "y_values", "x_offsets"], replaces=_FAULT
)
def jagged_bmm(grad: Tensor, call: Call) -> Gradients:
    product = fbgemm.jagged_dense_bmm_forward
    return {
        "x_values": product(call.y_values, call.x_offsets, grad.mT, call.max_L),
        "y_values": product(call.x_values, call.x_offsets, grad, call.max_L),
    }


@derivative(
    "fbgemm.batched_dense_vec_jagged_2d_mul_forward",
    saves=["v", "a_values", "a_offsets"],
    replaces=_FAULT,
)
def vec_mul(grad: Tensor, call: Call) -> Gradients:
    backward = fbgemm.batched_dense_vec_jagged_2d_mul_backward
    v, a_values = backward(grad, call.v, call.a_values, call.a_offsets)
    return {"v": v, "a_values": a_values}


@derivative("fbgemm.pack_segments", saves=["lengths"], replaces=_FAULT)
def pack_segments(grad: Tensor, call: Call) -> Gradients:
    # Not pack_segments_backward: its kernel leaves truncated rows uninitialised.
    offsets = [fbgemm.asynchronous_complete_cumsum(call.lengths)]
    flat = grad.flatten(2) if grad.ndim > 2 else grad
    return {"t_in": _unpadded(flat, offsets, call.t_in).reshape(call.t_in)}


@derivative("fbgemm.pack_segments_v2", saves=["lengths"], replaces=_FAULT)
def pack_segments_v2(grads: Sequence[Tensor], call: Call) -> Gradients:
    return dict(pack_segments(grads[0], call))


def _select_backward(
    grad: Tensor, indices: Tensor, taken: Tensor, ends: Tensor, rows: Size, used: Size
) -> Tensor:
    """The transpose of selecting rows `indices`. `taken` and `ends` are inclusive offsets."""
    columns = grad if grad.ndim == 2 else grad[:, None]
    added = fbgemm.jagged_index_add_2d_forward_v2(
        columns.contiguous(), indices, taken.long(), ends.long(), rows, used
    )
    return added if grad.ndim == 2 else added.squeeze(1)


@derivative(
    "fbgemm.jagged_index_select_2d_forward",
    "fbgemm.jagged_index_select_2d_forward_v2",
    saves=["indices", "input_offsets", "output_offsets"],
    replaces=_FAULT,
)
def index_select(grad: Tensor, call: Call) -> Gradients:
    offsets = (call.output_offsets, call.input_offsets)
    return {
        "values": _select_backward(grad, call.indices, *offsets, call.values[0], call.output[0])
    }


@derivative(
    "fbgemm.jagged_index_add_2d_forward",
    "fbgemm.jagged_index_add_2d_forward_v2",
    saves=["indices", "input_offsets", "output_offsets"],
    replaces=_FAULT,
)
def index_add(grad: Tensor, call: Call) -> Gradients:
    offsets = (call.output_offsets, call.input_offsets)
    used = fbgemm.jagged_index_select_2d_forward_v2(grad, call.indices, *offsets)
    unused = call.values[0] - call.num_dense_input_rows
    rows = used.index_select(0, torch.arange(call.num_dense_input_rows, device=grad.device))
    return {
        "values": rows
        if guard_or_false(unused == 0)
        else torch.constant_pad_nd(rows, (0, 0, 0, unused))
    }


def _slice_backward(
    grad: Tensor, lengths: Tensor, start: Tensor | int, kept: Tensor, *sizes: Size
) -> Tensor:
    """Treats the slices and the gaps between them as alternating rows of a jagged tensor."""
    begin = lengths.cumsum(0) - lengths + start
    ends = torch.stack([begin, begin + kept], 1).flatten()
    slices = 2 * torch.arange(lengths.shape[0], device=grad.device) + 1
    return _select_backward(grad, slices, kept.cumsum(0), ends, *sizes)


@derivative("fbgemm.jagged_slice", saves=["x_lengths", "start"], replaces=_FAULT)
def jagged_slice(grads: Sequence[Tensor], call: Call) -> Gradients:
    kept = (call.x_lengths - call.start).clamp(max=call.slice_length)
    return {
        "x_values": _slice_backward(
            grads[0], call.x_lengths, call.start, kept, call.x_values[0], call.output[0][0]
        )
    }


@derivative("fbgemm.jagged_1d_to_truncated_values", saves=["lengths"], replaces=_FAULT)
def truncated_values(grad: Tensor, call: Call) -> Gradients:
    kept = call.lengths.clamp(max=call.max_truncated_length)
    return {"values": _slice_backward(grad, call.lengths, 0, kept, call.values[0], call.output[0])}


@derivative("fbgemm.masked_select_jagged_1d", saves=["mask"], replaces=_FAULT)
def masked_select(grads: Sequence[Tensor], call: Call) -> Gradients:
    return {"values": grads[0].new_zeros(call.values).masked_scatter(call.mask, grads[0])}


def _permute_backward(
    grads: Gradients, call: Call, order: Tensor, lengths: Tensor, ends: Tensor, selected: torch.Size
) -> Gradients:
    taken = lengths.index_select(0, order).cumsum(0)
    sizes = (call.values.numel(), selected[0])
    return {
        name: _select_backward(grad, order, taken, ends, *sizes).reshape(getattr(call, name))
        for name, grad in grads.items()
        if grad is not None and grad.dtype in INEXACT
    }


@derivative("fbgemm.permute_1D_sparse_data", saves=["permute", "lengths"], replaces=_FAULT)
def permute_1d(grads: Sequence[Tensor], call: Call) -> Gradients:
    lengths = call.lengths.flatten()
    named = {"values": grads[1], "weights": grads[2]}
    return _permute_backward(named, call, call.permute, lengths, lengths.cumsum(0), call.output[1])


@derivative("fbgemm.permute_2D_sparse_data", saves=["permute", "lengths"], replaces=_FAULT)
def permute_2d(grads: Sequence[Tensor], call: Call) -> Gradients:
    call.lengths = call.lengths.sum(1)
    return dict(permute_1d(grads, call))


def keyed_rows(lengths: Tensor, indices: Tensor, batch_size: Size) -> Tensor:
    """The same `indices` within the batch of every key, as rows of the whole."""
    keys = torch.arange(lengths.shape[0] // batch_size, device=indices.device)
    return (keys[:, None] * batch_size + indices).flatten()


@derivative(
    "fbgemm.keyed_jagged_index_select_dim1",
    saves=["lengths", "offsets", "indices"],
    replaces=_FAULT,
)
def keyed_index_select(grads: Sequence[Tensor], call: Call) -> Gradients:
    named = dict(zip(("values", "weights"), grads[::2], strict=False))
    # Row 0 is whatever lies before the first offset.
    rows = keyed_rows(call.lengths, call.indices, call.batch_size) + 1
    return _permute_backward(
        named, call, rows, torch.constant_pad_nd(call.lengths, (1, 0)), call.offsets, call.output[0]
    )


@derivative("fbgemm.segment_sum_csr", saves=["csr_seg"], replaces=_FAULT)
def segment_sum_csr(grad: Tensor, call: Call) -> Gradients:
    starts, total = call.csr_seg.long() * call.batch_size, call.values.numel()
    started = starts.new_zeros(total + 1).scatter_add(0, starts, torch.ones_like(starts)).cumsum(0)
    spread = torch.constant_pad_nd(grad, (1, 1)).index_select(0, started[:total])
    return {"values": spread.view(call.values)}


@derivative(
    "fbgemm.permute_pooled_embs",
    saves=["offset_dim_list", "permute_list", "inv_offset_dim_list", "inv_permute_list"],
    replaces=_FAULT,
)
def permute_pooled_embs(grad: Tensor, call: Call) -> Gradients:
    lists = (
        call.inv_offset_dim_list,
        call.inv_permute_list,
        call.offset_dim_list,
        call.permute_list,
    )
    return {"pooled_embs": fbgemm.permute_pooled_embs(grad, *lists)}
