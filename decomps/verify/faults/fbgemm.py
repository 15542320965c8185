"""Where FBGEMM's CPU kernels are wrong, missing or undefined; see docs/checking.md."""

import itertools
from typing import Any

import torch
from torch import Tensor

from decomps.verify.faults.aten import Kernel, dense
from decomps.verify.reference import canonicalises, corrects


def _zero_beyond(values: Tensor, offsets: Tensor, limit: int) -> Tensor:
    """Zeros for the values that the kernel leaves uninitialised: all but `limit` of each row."""
    result = torch.zeros_like(values)
    for start, end in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True):
        result[start : min(end, start + limit)] = values[start : min(end, start + limit)]
    return result


@corrects("fbgemm::jagged_softmax_forward", "fbgemm::jagged_softmax_backward")
def _softmax(kernel: Kernel, **a: Any) -> Tensor:
    return _zero_beyond(kernel(**a), a["x_offsets"], a["max_L"])


@canonicalises("fbgemm::jagged_softmax")
def _softmax_outputs(outputs: Any, **a: Any) -> Any:
    """Called outside a dispatch mode, the wrapper reaches the kernel without its correction."""
    return _zero_beyond(outputs[0], a["x_offsets"], a["max_L"]), *outputs[1:]


@corrects("fbgemm::pack_segments_backward")
def _unpack(kernel: Kernel, **a: Any) -> Tensor:
    longest = max([a["max_length"], *a["lengths"].tolist()])
    padding = [0, 0] * (a["data"].ndim - 2) + [0, longest - a["max_length"]]
    whole = {"data": torch.constant_pad_nd(a["data"], padding), "max_length": longest}
    return kernel(**dense(a | whole))


@corrects("fbgemm::stacked_jagged_1d_to_dense")
def _stacked(_kernel: Kernel, **a: Any) -> list[Tensor]:
    """The kernel reuses one buffer for the offsets of all keys, which its backward then reads."""
    if a["values"].ndim != 1:
        return _kernel(**a)
    columns = a | {"values": a["values"][:, None]}
    return [t.squeeze(2) for t in torch.ops.fbgemm.stacked_jagged_2d_to_dense(*columns.values())]


@corrects("fbgemm::jagged_to_padded_dense_forward", "fbgemm::jagged_to_padded_dense_backward")
@corrects("fbgemm::jagged_dense_elementwise_mul_backward", "fbgemm::dense_to_jagged_forward")
@corrects("fbgemm::permute_2D_sparse_data_input1D", "fbgemm::jagged_index_select_2d_forward")
@corrects("fbgemm::jagged_index_select_2d_forward_v2", "fbgemm::jagged_index_add_2d_forward")
@corrects("fbgemm::jagged_index_add_2d_forward_v2", "fbgemm::segment_sum_csr")
@corrects("fbgemm::permute_pooled_embs", "fbgemm::pack_segments", "fbgemm::pack_segments_v2")
def _ignores_strides(kernel: Kernel, **a: Any) -> Any:
    return kernel(**dense(a))


@corrects("fbgemm::keyed_jagged_index_select_dim1")
def _keyed_select_by_a_loop(kernel: Kernel, **a: Any) -> Any:
    if a["values"].is_cuda:
        return kernel(**a)
    offsets, batch = a["offsets"].tolist(), a["batch_size"]
    keys = range(len(a["lengths"]) // batch)
    rows = [key * batch + i for key in keys for i in a["indices"].tolist()]
    places = [place for row in rows for place in range(offsets[row], offsets[row + 1])]
    weights = [] if a["weights"] is None else [a["weights"][places]]
    return [a["values"][places], a["lengths"][rows], *weights]


@corrects("fbgemm::jagged_dense_elementwise_add_jagged_output")
@corrects("fbgemm::jagged_dense_dense_elementwise_add_jagged_output_forward")
@corrects("fbgemm::jagged_dense_elementwise_mul_forward")
def _views_its_dense_operands(kernel: Kernel, **a: Any) -> Any:
    return kernel(**dense(a) | {"x_values": a["x_values"]})


@corrects("fbgemm::permute_2D_sparse_data")
def _permute_by_indexing(kernel: Kernel, **a: Any) -> Any:
    """FBGEMM's backward crashes if a key is repeated or left out; that of indexing does not."""
    values, weights = a["values"], a["weights"]
    if not (values.requires_grad or (weights is not None and weights.requires_grad)):
        return kernel(**dense(a))
    everywhere = torch.arange(values.numel(), device=values.device)
    lengths, places, _ = kernel(**a | {"values": everywhere, "weights": None})
    return lengths, values.flatten()[places], None if weights is None else weights[places]


@corrects("fbgemm::dense_embedding_codegen_lookup_function")
def _weighted_mean_as_a_sum(kernel: Kernel, **a: Any) -> Tensor:
    """With weights, the forward pass divides by the size of the bag, and the backward does not."""
    if a["pooling_mode"] != 1 or a["indice_weights"] is None:
        return kernel(**dense(a))
    offsets, sizes = a["offsets"].tolist(), torch.ones_like(a["indice_weights"])
    for start, end in itertools.pairwise(offsets):
        sizes[start:end] = end - start
    return kernel(**dense(a) | {"pooling_mode": 0, "indice_weights": a["indice_weights"] / sizes})


@corrects("fbgemm::permute_multi_embedding_function")
def _omitted_keys_get_no_gradient(kernel: Kernel, **a: Any) -> list[Tensor]:
    results = kernel(**a)
    if not a["reverse"]:
        return results
    kept = [torch.zeros_like(each) for each in results]
    for tensor, _, start, _, width, _ in a["permutes"].tolist():
        kept[tensor][:, start : start + width] = results[tensor][:, start : start + width]
    return kept
