"""The parts of SyncBatchNorm, and the backward of the fused RMS norm."""

import math
from collections.abc import Sequence
from types import SimpleNamespace as Call
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from metas import checks
from metas.checks import opmath_dtype, require
from metas.compat.tracing import uses_decomps_table
from metas.ops.aten.normalisation import UNDECLARED_MUTATION, update_running
from metas.outputs import apply_output_mask, on_cpu
from metas.registry import composite, meta, validates

Optional = Tensor | None
_PER_CHANNEL = ("weight", "bias", "mean", "invstd", "sum_dy", "sum_dy_xmu")


@validates("aten.batch_norm_stats", "aten.batch_norm_elemt")
@validates("aten.batch_norm_backward_reduce", "aten.batch_norm_backward_elemt")
def check_channels(call: Call) -> None:
    input = call.input
    checks.kernel_dtype("input", input)
    require(input.ndim >= 2, "input must be at least 2-D")
    for name in _PER_CHANNEL:
        if (vector := getattr(call, name, None)) is not None:
            checks.shape(name, vector, input.shape[1:2])
            checks.dtype(name, vector, {input.dtype, opmath_dtype(input.dtype)})
    if hasattr(call, "grad_out"):
        checks.shape("grad_out", call.grad_out, input.shape)
        checks.same_dtype(input=input, grad_out=call.grad_out)
    if hasattr(call, "count"):
        checks.dtype("count", call.count, (torch.int32,))


@meta("aten.batch_norm_stats")
def statistics(input: Tensor, eps: float) -> tuple[Tensor, ...]:
    return tuple(input.new_empty(input.shape[1], dtype=opmath_dtype(input.dtype)) for _ in range(2))


@meta("aten.batch_norm_elemt")
def normalised(input: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(input)


@meta("aten.batch_norm_backward_reduce")
def gradient_sums(
    grad_out: Tensor, input: Tensor, mean: Tensor, invstd: Tensor, weight: Optional, *wanted: bool
) -> tuple[Optional, ...]:
    like = mean if weight is None else weight
    sums = (t.new_empty(mean.shape) for t in (mean, mean, like, like))
    return apply_output_mask(sums, (wanted[0], *wanted))


@meta("aten.batch_norm_backward_elemt")
def gradient(grad_out: Tensor, input: Tensor, *_: Any) -> Tensor:
    layout = suggest_memory_format(input)
    is_shared = suggest_memory_format(grad_out) == layout
    return torch.empty_like(input, memory_format=layout if is_shared else torch.contiguous_format)


@composite(
    "aten.batch_norm_gather_stats",
    "aten.batch_norm_gather_stats_with_counts",
    replaces=UNDECLARED_MUTATION,
)
def gathered_statistics(
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    running_mean: Optional,
    running_var: Optional,
    momentum: float,
    eps: float,
    counts: Tensor | int,
) -> tuple[Tensor, Tensor]:
    """The total variance is the mean of the ranks' variances, plus the variance of their means."""
    checks.rank("mean", mean, 2)
    checks.shape("invstd", invstd, mean.shape)
    checks.dtype("mean", mean, checks.FULL_FLOATS)
    checks.same_dtype(mean=mean, invstd=invstd)
    mean, invstd = mean.detach(), invstd.detach()
    if not isinstance(counts, Tensor):
        counts = mean.new_full(mean.shape[:1], counts)
    checks.shape("counts", counts, mean.shape[:1])
    counts = counts.detach().to(mean.dtype)[:, None]
    total = counts.sum()
    centre = torch.where(counts > 0, mean * counts, 0).sum(0) / total
    spread = 1 / (invstd * invstd) - eps + (mean - centre) * (mean - centre)
    squares = torch.where(counts > 0, spread * counts, 0).sum(0)
    update_running(running_mean, centre, momentum)
    update_running(running_var, squares / (total - 1), momentum)
    return centre, (squares / total + eps).rsqrt()


def _is_fused(input: Tensor, *_: Any) -> bool:
    return uses_decomps_table() and not (on_cpu(input) or input.is_nested)


@composite("aten._fused_rms_norm", when=_is_fused, replaces="adds eps in place")
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Optional, eps: float | None
) -> tuple[Tensor, Tensor]:
    """x / sqrt(mean(x^2) + eps) weight, in float32 or wider. `eps` defaults to that dtype's."""
    check_rms_norm(Call(input=input, normalized_shape=normalized_shape, weight=weight))
    wide = input.to(opmath_dtype(input.dtype))
    squares = (wide * wide).mean([*range(-len(normalized_shape), 0)], keepdim=True)
    rstd = (squares + (torch.finfo(wide.dtype).eps if eps is None else eps)).rsqrt()
    output = wide * rstd if weight is None else wide * rstd * weight
    return output.to(input.dtype).contiguous(), rstd


@validates("aten._fused_rms_norm_backward")
def check_rms_norm(call: Call) -> None:
    input, shape = call.input, call.normalized_shape
    checks.kernel_dtype("input", input, checks.INEXACT)
    require(len(shape) > 0, "normalized_shape must not be empty")
    kept = input.shape[: max(input.ndim - len(shape), 0)]
    checks.shape("input", input, (*kept, *shape))
    if call.weight is not None:
        checks.shape("weight", call.weight, shape)
    if hasattr(call, "rstd"):
        checks.shape("grad_out", call.grad_out, input.shape)
        checks.same_dtype(input=input, grad_out=call.grad_out)
        checks.dtype("rstd", call.rstd, (opmath_dtype(input.dtype),))
        require(call.rstd.numel() == math.prod(kept), "rstd must hold a value for each row")


@meta("aten._fused_rms_norm_backward")
def rms_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: Sequence[int],
    rstd: Tensor,
    weight: Optional,
    output_mask: Sequence[bool],
) -> tuple[Optional, ...]:
    grads = (None if t is None else t.new_empty(t.shape) for t in (input, weight))
    return apply_output_mask(grads, output_mask)
