"""The parts of SyncBatchNorm, and the backward of the fused RMS norm. Channels go last here."""

from types import SimpleNamespace as Call
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from decomps.verify.cuda import cpu_kernel, to_opmath


def _samples(tensor: Tensor) -> Tensor:
    return to_opmath(tensor).movedim(1, -1).flatten(0, -2)


def _filled(result: Tensor, samples: Tensor) -> Tensor:
    result.movedim(1, -1).copy_(samples.view(result.movedim(1, -1).shape))
    return result


def _inverse_deviation(variance: Tensor, eps: float) -> Tensor:
    return (variance + eps).rsqrt().masked_fill((variance == 0) & (eps == 0), 0)


@cpu_kernel("batch_norm_stats")
def statistics(call: Call) -> tuple[Tensor, Tensor]:
    samples = _samples(call.input)
    mean = samples.mean(0) if len(samples) else samples.sum(0)
    return mean, _inverse_deviation((samples - mean).square().mean(0), call.eps)


@cpu_kernel("batch_norm_gather_stats", "batch_norm_gather_stats_with_counts")
def gathered_statistics(call: Call) -> tuple[Tensor, Tensor]:
    """The ranks are merged one by one, as in Chan's update."""
    if call.mean.dtype not in (torch.float32, torch.float64):
        raise RuntimeError(f"the statistics cannot be {call.mean.dtype}")
    counts = call.counts.tolist() if hasattr(call, "counts") else [call.count] * len(call.mean)
    n, mean, squares = 0, *(call.mean.new_zeros(call.mean.shape[1]) for _ in range(2))
    for count, own, invstd in zip(counts, call.mean, call.invstd, strict=True):
        if count:
            step, share = own - mean, count / (n + count)
            squares = squares + (invstd**-2 - call.eps) * count + step * step * n * share
            n, mean = n + count, (1 - share) * mean + share * own
    for running, new in ((call.running_mean, mean), (call.running_var, squares / (n - 1))):
        if running is not None:
            running.copy_(torch.lerp(running.to(new.dtype), new, call.momentum))
    return mean, (squares / n + call.eps).rsqrt()


@cpu_kernel("batch_norm_elemt")
def normalised(call: Call) -> Tensor:
    result = (_samples(call.input) - call.mean) * call.invstd
    result = result if call.weight is None else result * call.weight
    return _filled(
        torch.empty_like(call.input), result if call.bias is None else result + call.bias
    )


@cpu_kernel("batch_norm_backward_reduce")
def gradient_sums(call: Call) -> tuple[Any, ...]:
    grad, centred = _samples(call.grad_out), _samples(call.input) - call.mean
    dtype = (call.mean if call.weight is None else call.weight).dtype
    return (
        grad.sum(0).to(call.mean.dtype) if call.input_g else None,
        (grad * centred).sum(0).to(call.mean.dtype) if call.input_g else None,
        ((grad * centred).sum(0) * call.invstd).to(dtype) if call.weight_g else None,
        grad.sum(0).to(dtype) if call.bias_g else None,
    )


@cpu_kernel("batch_norm_backward_elemt")
def gradient(call: Call) -> Tensor:
    normal, n = (_samples(call.input) - call.mean) * call.invstd, call.count.sum()
    shift, slope = call.sum_dy / n, call.sum_dy_xmu * call.invstd / n
    result = (_samples(call.grad_out) - shift - normal * slope) * call.invstd
    layouts = {suggest_memory_format(t) for t in (call.input, call.grad_out)}
    layout = layouts.pop() if len(layouts) == 1 else torch.contiguous_format
    result = result if call.weight is None else result * call.weight
    return _filled(torch.empty_like(call.input, memory_format=layout), result)


@cpu_kernel("_fused_rms_norm_backward")
def rms_norm_backward(call: Call) -> tuple[Any, Any]:
    """d rstd / dx = -rstd^3 x / n."""
    axes = len(call.normalized_shape)
    x, grad = (
        to_opmath(t)[None].flatten(-axes).flatten(0, -2) for t in (call.input, call.grad_out)
    )
    rstd = call.rstd.reshape(len(x), 1)
    weighted = grad if call.weight is None else grad * call.weight.flatten()
    grad_input = weighted * rstd - x * rstd**3 * (weighted * x).mean(1, keepdim=True)
    pairs = zip((call.input, call.weight), (grad_input, (grad * x * rstd).sum(0)), strict=True)
    grads = [None if t is None else g.to(t.dtype).reshape(t.shape).contiguous() for t, g in pairs]
    return grads[0] if call.output_mask[0] else None, grads[1] if call.output_mask[1] else None
