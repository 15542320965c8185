"""The parts of SyncBatchNorm, and the fused RMS norm."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.delegating import UNCHECKED, call_composite
from decomps.blocks.indexing import along
from decomps.core.diagnostics import Declined
from decomps.core.registry import decomposition
from metas.checks import FLOATS
from metas.outputs import apply_output_mask

Optional = Tensor | None


def _per_channel(values: Tensor) -> Tensor:
    return values.sum([0, *range(2, values.ndim)])


def _centred(input: Tensor, mean: Tensor) -> Tensor:
    return input - along(mean, 1, input.ndim)


def _gain(invstd: Tensor, weight: Optional, ndim: int) -> Tensor:
    return along(invstd if weight is None else invstd * weight, 1, ndim)


@decomposition("aten.batch_norm_stats")
def statistics(input: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Each channel's mean, and 1 / sqrt(variance + eps), or 0 where variance and eps are 0."""
    n = math.prod(input.shape[2:], start=input.shape[0])
    mean = _per_channel(input) / torch.sym_max(n, 1)
    variance = _per_channel(_centred(input, mean).square()) / n
    invstd = (variance + eps).rsqrt()
    return mean, invstd if eps else torch.where(variance == 0, 0, invstd)


@decomposition("aten.batch_norm_gather_stats", use_meta=False)
@decomposition("aten.batch_norm_gather_stats_with_counts", use_meta=False)
def gathered_statistics(input: Tensor, mean: Tensor, invstd: Tensor, *rest: Any) -> Any:
    """The total variance is the mean of the ranks' variances, plus the variance of their means."""
    if any(running is not None for running in rest[:2]):
        raise Declined("it writes to the running statistics, which needs the Python dispatcher")
    return call_composite(input, mean, invstd, *rest)


@decomposition("aten.batch_norm_elemt")
def normalised(
    input: Tensor, weight: Optional, bias: Optional, mean: Tensor, invstd: Tensor, eps: float
) -> Tensor:
    """(x - mean) invstd weight + bias."""
    output = _centred(input, mean) * _gain(invstd, weight, input.ndim)
    return output if bias is None else output + along(bias, 1, input.ndim)


@decomposition("aten.batch_norm_backward_reduce")
def gradient_sums(
    grad_out: Tensor, input: Tensor, mean: Tensor, invstd: Tensor, weight: Optional, *wanted: bool
) -> tuple[Optional, ...]:
    """sum(g) and sum(g (x - mean)) for each channel; from them, the parameters' gradients."""
    total, moment = _per_channel(grad_out), _per_channel(grad_out * _centred(input, mean))
    return apply_output_mask((total, moment, moment * invstd, total), (wanted[0], *wanted))


@decomposition("aten.batch_norm_backward_elemt")
def gradient(
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Optional,
    sum_dy: Tensor,
    sum_dy_xmu: Tensor,
    count: Tensor,
) -> Tensor:
    """(g - mean(g) - (x - mean) invstd^2 mean(g (x - mean))) invstd weight, over all ranks."""
    n = count.sum()
    slope = along(invstd * invstd * sum_dy_xmu / n, 1, input.ndim)
    free = _centred(grad_out, sum_dy / n) - _centred(input, mean) * slope
    return free * _gain(invstd, weight, input.ndim)


@decomposition("aten._fused_rms_norm_backward", replaces=UNCHECKED, dtypes=FLOATS)
def rms_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: Sequence[int],
    rstd: Tensor,
    weight: Optional,
    output_mask: Sequence[bool],
) -> tuple[Optional, Optional]:
    """rstd (g - y mean(g y)), with y the normalised input and g its gradient."""
    axes = len(normalized_shape)
    rstd = rstd.reshape((*input.shape[:-axes], *[1] * axes))
    normal, g = input * rstd, grad_out if weight is None else grad_out * weight
    grad = rstd * (g - normal * (g * normal).mean([*range(-axes, 0)], keepdim=True))
    if weight is None or not output_mask[1]:
        return grad if output_mask[0] else None, None
    return grad if output_mask[0] else None, (grad_out * normal).sum_to_size(weight.shape)
