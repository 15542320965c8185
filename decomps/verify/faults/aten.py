"""Where ATen's kernels are wrong or leave outputs undefined; see docs/checking.md."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.utils._pytree import tree_map_only

from decomps.verify.reference import canonicalises, corrects
from metas.checks import HALVES
from metas.ops.aten.embedding import MAX

Kernel = Callable[..., Any]


def dense(arguments: dict[str, Any]) -> dict[str, Any]:
    """For kernels that ignore strides."""
    return tree_map_only(Tensor, Tensor.contiguous, arguments)


@corrects("aten::_embedding_bag", "aten::_embedding_bag_forward_only")
def _bag(kernel: Kernel, **a: Any) -> Any:
    a |= dense({name: a[name] for name in ("indices", "offsets")})
    if a["offsets"].numel() == a["include_last_offset"] and a["mode"] == MAX:  # no bags: it crashes
        output, offset2bag, bag_size, _ = kernel(**a | {"mode": 1})
        return output, offset2bag, bag_size, torch.empty_like(output, dtype=bag_size.dtype)
    return kernel(**a)


@canonicalises("aten::_embedding_bag", "aten::_embedding_bag_forward_only")
def _bag_outputs(outputs: Any, **a: Any) -> Any:
    output, offset2bag, bag_size, max_indices = outputs
    bags = output.shape[0]
    return output, offset2bag * (bags > 0), bag_size[:bags], max_indices[:bags]


@corrects("aten::_embedding_bag_backward", "aten::_embedding_bag_dense_backward")
def _bag_backward(kernel: Kernel, **a: Any) -> Any:
    a = dense(a)
    if a["grad"].numel() == 0:
        return a["grad"].new_zeros(a["num_weights"], a["grad"].shape[1])
    if not a["scale_grad_by_freq"] or a["mode"] == MAX or a.get("sparse"):
        return kernel(**a)
    counts = torch.bincount(a["indices"], minlength=a["num_weights"]).clamp(min=1)
    return kernel(**a | {"scale_grad_by_freq": False}) / counts[:, None]


@corrects("aten::native_group_norm", "aten::native_group_norm_backward")
def _ignores_the_strides_of_parameters(kernel: Kernel, **a: Any) -> Any:
    return kernel(**a | dense({name: a[name] for name in ("weight", "bias") if name in a}))


@corrects("aten::_embedding_bag_per_sample_weights_backward", "aten::_ctc_loss_backward")
@corrects("aten::_masked_softmax", "aten::conv_tbc")
def _ignores_strides(kernel: Kernel, **a: Any) -> Any:
    return kernel(**dense(a))


@corrects("aten::_slow_conv2d_backward", "aten::mkldnn_convolution")
def _knows_only_memory_formats(kernel: Kernel, **a: Any) -> Any:
    return kernel(
        **tree_map_only(Tensor, lambda t: t.contiguous(memory_format=suggest_memory_format(t)), a)
    )


@corrects("aten::_ctc_loss")
def _ignores_the_stride_of_joined_targets(kernel: Kernel, **a: Any) -> Any:
    return kernel(**a | {"targets": a["targets"].contiguous()})


@canonicalises("aten::_ctc_loss")
def _ctc_outputs(outputs: Any, **a: Any) -> Any:
    loss, log_alpha = outputs
    frames, labels = (
        torch.as_tensor(a[name], device=loss.device).reshape(-1, 1, 1)
        for name in ("input_lengths", "target_lengths")
    )
    frame, state = (torch.arange(size, device=loss.device) for size in log_alpha.shape[1:])
    return loss, torch.where((frame[:, None] < frames) & (state <= 2 * labels), log_alpha, 0)


@corrects("aten::_segment_reduce_backward")
def _segment_backward(kernel: Kernel, **a: Any) -> Any:
    if a["reduce"] in ("sum", "mean", "prod"):
        return kernel(**a)
    gains, losses = a["grad"].clamp(min=0), (-a["grad"]).clamp(min=0)
    return kernel(**a | {"grad": gains}) - kernel(**a | {"grad": losses})


@corrects("aten::_pdist_backward")
def _pdist_backward(kernel: Kernel, **a: Any) -> Any:
    return kernel(**a) if a["self"].numel() else torch.zeros_like(a["self"])


@corrects("aten::_scaled_dot_product_flash_attention_for_cpu")
def _attention(kernel: Kernel, **a: Any) -> Any:
    output, logsumexp = kernel(**dense(a))
    return torch.empty_like(a["query"]).copy_(output), logsumexp


@corrects("aten::_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(kernel: Kernel, **a: Any) -> Any:
    a = dense(a)
    if a["logsumexp"].ndim == 4:  # the weights, from torch's own entry for the forward
        forward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        inputs = (a[name] for name in ("query", "key", "value", "dropout_p", "is_causal"))
        a["logsumexp"] = forward(*inputs, attn_mask=a["attn_mask"], scale=a["scale"])[1]
    return kernel(**a)


@canonicalises("aten::empty_permuted", "aten::empty_like", "aten::new_empty")
@canonicalises("aten::new_empty_strided", "aten::empty", "aten::empty_strided")
def _uninitialised(outputs: Tensor, **a: Any) -> Tensor:
    return torch.zeros_like(outputs)


@corrects("aten::gelu")
def _gelu(kernel: Kernel, **a: Any) -> Tensor:
    return torch.where(a["self"] == torch.inf, a["self"], kernel(**a))


@corrects("aten::upsample_nearest1d_backward", "aten::upsample_nearest2d_backward")
@corrects("aten::upsample_nearest3d_backward")
def _nearest_backward(kernel: Kernel, **a: Any) -> Tensor:
    """The backward kernels do not always use the pixels that the forward kernels read."""
    result, grad = kernel(**a), a["grad_output"]
    places = torch.arange(result.numel(), dtype=torch.float64, device=grad.device).view(
        result.shape
    )
    forward = getattr(torch.ops.aten, f"upsample_nearest{grad.ndim - 2}d").default
    scales = [value for name, value in a.items() if name.startswith("scales")]
    sources = forward(places, a["output_size"], *scales).long().flatten()
    total = places.new_zeros(result.numel()).index_add(0, sources, grad.double().flatten())
    return result.copy_(total.view(result.shape))


@corrects("aten::_log_softmax_backward_data")
def _log_softmax_backward(kernel: Kernel, **a: Any) -> Tensor:
    """The kernel fuses its product, so reruns with other roundings miss the cancellation."""
    result, grad = kernel(**a), a["grad_output"]
    if result.dtype in (torch.float32, torch.float64):
        result.copy_(grad - a["output"].exp() * grad.sum(a["dim"], keepdim=True))
    return result


@corrects("aten::hardsigmoid_backward")
def _hardsigmoid_backward(kernel: Kernel, **a: Any) -> Tensor:
    """The kernel rounds 1/6 to float32, even for float64."""
    result = kernel(**a)
    return result / (6 * float(torch.tensor(1 / 6))) if result.dtype == torch.float64 else result


@corrects("aten::linalg_matrix_exp")
def _matrix_exp(kernel: Kernel, **a: Any) -> Tensor:
    """In 16 bits, the kernel can give NaN for a finite result."""
    return kernel(self=a["self"].float() if a["self"].dtype in HALVES else a["self"]).to(
        a["self"].dtype
    )


@canonicalises("aten::linalg_cholesky_ex", "aten::linalg_inv_ex")
def _without_failures(outputs: Any, **a: Any) -> Any:
    result, info = outputs
    return result.masked_fill(info[..., None, None] != 0, 0), info


def _aligned(matrix: Tensor) -> Tensor:
    """A copy whose rows start at multiples of 16 bytes."""
    width = matrix.shape[-1]
    return matrix.new_empty(*matrix.shape[:-1], width + 8 - width % 8)[..., :width].copy_(matrix)


@corrects("aten::_grouped_mm")
def _grouped_mm(kernel: Kernel, **a: Any) -> Tensor:
    """The kernel wants aligned rows and dense offsets, and writes nothing after the last group."""
    left, right, ends = a["self"], a["mat2"], a["offs"]
    a["offs"] = None if ends is None else ends.contiguous()
    result = kernel(**a | {name: _aligned(a[name]) for name in ("self", "mat2") if a[name].ndim})
    if left.ndim != right.ndim:
        (result if left.ndim == 2 else result.t())[int(ends[-1]) if len(ends) else 0 :] = 0
    return result
