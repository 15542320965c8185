"""Softmax, and layer, group, batch and weight normalisation."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.delegating import UNCHECKED, call_torch_decomposition
from decomps.blocks.extremes import safe_amax
from decomps.blocks.indexing import along, scalar
from decomps.core.registry import decomposition
from metas import checks
from metas.checks import FLOATS, Size, guard_or_false
from metas.outputs import apply_output_mask, on_cpu

Optional = Tensor | None


def _shifted(self: Tensor, dim: int) -> Tensor:
    return self if guard_or_false(self.numel() == 0) else self - safe_amax(self, dim)


@decomposition("aten._softmax", dtypes=FLOATS)
def softmax(self: Tensor, dim: int, half_to_float: bool) -> Tensor:
    """exp(x - max) / sum exp(x - max)."""
    weights = _shifted(self, dim).exp()
    return weights / weights.sum(dim, keepdim=True)


@decomposition("aten._log_softmax", dtypes=FLOATS)
def log_softmax(self: Tensor, dim: int, half_to_float: bool) -> Tensor:
    """x - max - log sum exp(x - max)."""
    shifted = _shifted(self, dim)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


@decomposition("aten._softmax_backward_data", dtypes=FLOATS, upcast=False, replaces=UNCHECKED)
@decomposition("aten._log_softmax_backward_data", dtypes=FLOATS, upcast=False, replaces=UNCHECKED)
def softmax_backward(grad_output: Tensor, output: Tensor, *options: Any) -> Tensor:
    """y (g - sum(g y)); for the logarithm, g - exp(y) sum(g)."""
    checks.same_dtype(grad_output=grad_output, output=output)
    checks.shape("grad_output", grad_output, output.shape)
    return call_torch_decomposition(grad_output, output, *options)


def _moments(input: Tensor, dims: list[int]) -> tuple[Tensor, Tensor]:
    n = math.prod(input.shape[d] for d in dims)
    mean = input.sum(dims, keepdim=True) / torch.sym_max(n, 1)
    deviation = input - mean
    return mean, (deviation * deviation).sum(dims, keepdim=True) / n


def _affine(values: Tensor, weight: Optional, bias: Optional, channels: bool = True) -> Tensor:
    for parameter, combine in ((weight, torch.mul), (bias, torch.add)):
        if parameter is not None:
            values = combine(values, along(parameter, 1, values.ndim) if channels else parameter)
    return values


@decomposition("aten.native_layer_norm", dtypes=FLOATS)
def layer_norm(
    input: Tensor, normalized_shape: Sequence[Size], weight: Optional, bias: Optional, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """(x - mean) / sqrt(variance + eps) over the last dimensions, scaled and shifted."""
    mean, variance = _moments(input, [*range(-len(normalized_shape), 0)])
    rstd = (variance + eps).rsqrt()
    return _affine((input - mean) * rstd, weight, bias, channels=False), mean, rstd


@decomposition("aten.native_group_norm", dtypes=FLOATS)
def group_norm(
    input: Tensor,
    weight: Optional,
    bias: Optional,
    N: Size,
    C: Size,
    HxW: Size,
    group: int,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """As layer norm, over each group of channels of each sample."""
    groups = input.reshape(N, group, C // group * HxW)
    normal, mean, rstd = layer_norm(groups, groups.shape[2:], None, None, eps)
    return _affine(normal.view(input.shape), weight, bias), mean.squeeze(2), rstd.squeeze(2)


def _all_but(dim: int, tensor: Tensor) -> list[int]:
    return [d for d in range(tensor.ndim) if d != dim % tensor.ndim]


@decomposition("aten._native_batch_norm_legit_no_training", dtypes=FLOATS)
def batch_norm_by_running_statistics(
    input: Tensor,
    weight: Optional,
    bias: Optional,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """(x - running mean) / sqrt(running variance + eps). The CPU kernel saves no statistics."""
    rstd = (running_var + eps).rsqrt()
    normal = (input - along(running_mean, 1, input.ndim)) * along(rstd, 1, input.ndim)
    saved = (rstd[:0], rstd[:0]) if on_cpu(input) else (running_mean, rstd)
    return _affine(normal, weight, bias), *saved


def _train(input: Tensor, weight: Optional, bias: Optional, eps: float) -> tuple[Tensor, ...]:
    mean, variance = _moments(input, _all_but(1, input))
    rstd = (variance + eps).rsqrt()
    if eps == 0:  # the kernels give a constant channel 0, not 0 / 0
        rstd = torch.where(variance == 0, 0, rstd)
    output = _affine((input - mean) * rstd, weight, bias)
    return output, mean.flatten(), rstd.flatten(), variance.flatten()


@decomposition("aten._native_batch_norm_legit.no_stats", dtypes=FLOATS)
def batch_norm_without_statistics(
    input: Tensor, weight: Optional, bias: Optional, training: bool, momentum: float, eps: float
) -> tuple[Tensor, ...]:
    """Normalise each channel by its own mean and biased variance."""
    return _train(input, weight, bias, eps)[:3]


@decomposition("aten._native_batch_norm_legit_functional", dtypes=FLOATS)
def batch_norm(
    input: Tensor,
    weight: Optional,
    bias: Optional,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    """In training, the running statistics move towards the mean and the unbiased variance."""
    running = (running_mean, running_var)
    if not training:
        return *batch_norm_by_running_statistics(
            input, weight, bias, *running, momentum, eps
        ), *running
    output, mean, rstd, variance = _train(input, weight, bias, eps)
    n = scalar(math.prod(input.shape[d] for d in _all_but(1, input)), variance)
    pairs = zip(running, (mean, variance * n / (n - 1)), strict=True)
    return output, mean, rstd, *(momentum * new + (1 - momentum) * old for old, new in pairs)


def _with_reserve(results: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return *results[:3], results[0].new_empty(0, dtype=torch.uint8), *results[3:]


@decomposition("aten._batch_norm_with_update_functional", dtypes=FLOATS)
def batch_norm_with_update(
    input: Tensor,
    weight: Optional,
    bias: Optional,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    """Batch norm in training, with an empty reserve for the backward."""
    return _with_reserve(
        batch_norm(input, weight, bias, running_mean, running_var, True, momentum, eps)
    )


@decomposition("aten.batch_norm_backward", upcast=False, dtypes=FLOATS)
def batch_norm_backward(*arguments: Tensor) -> tuple[Tensor, ...]:
    """`native_batch_norm_backward`, which has no use for the reserve."""
    return torch.ops.aten.native_batch_norm_backward(*arguments[:-1])


def _sum_per_norm(values: Tensor, dim: int) -> Tensor:
    others = _all_but(dim, values)
    return values.sum(others, keepdim=True) if others else values


@decomposition(
    "aten._weight_norm_interface", replaces="wrong for a flat g and for a 1-D v", dtypes=FLOATS
)
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    """g v / |v|, with one norm for each index along `dim`, whatever the shape of g."""
    norm = _sum_per_norm(v * v, dim).sqrt()
    return v * (g.reshape(norm.shape) / norm), norm.view(g.shape)


@decomposition("aten._weight_norm_interface_backward", dtypes=FLOATS)
def weight_norm_backward(
    grad_w: Tensor, saved_v: Tensor, saved_g: Tensor, saved_norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    """g gets the part of the gradient along v; v gets the rest, times g / |v|."""
    product = _sum_per_norm(grad_w * saved_v, dim)
    g, norm = saved_g.reshape(product.shape), saved_norms.reshape(product.shape)
    grad_g = product / norm
    return (g / norm) * (grad_w - saved_v * (grad_g / norm)), grad_g.view(saved_g.shape)


@decomposition("aten.native_group_norm_backward", replaces=UNCHECKED, dtypes=FLOATS)
def group_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Optional,
    N: Size,
    C: Size,
    HxW: Size,
    group: int,
    output_mask: Sequence[bool],
) -> tuple[Optional, ...]:
    """rstd (g - mean(g) - y mean(g y)), with y the normalised input and g its gradient."""
    shape, n = (N, group, C // group, HxW), torch.sym_max(C // group * HxW, 1)
    grad, rstd = grad_out.reshape(shape), rstd.reshape(N, group, 1, 1)
    normal = (input.reshape(shape) - mean.reshape(rstd.shape)) * rstd
    g = grad if weight is None else grad * weight.reshape(group, C // group, 1)
    shift, slope = (t.sum((2, 3), keepdim=True) / n for t in (g, g * normal))
    grads = (
        (rstd * (g - shift - normal * slope)).reshape(input.shape),
        *(t.sum((0, 3)).flatten() for t in (grad * normal, grad)),
    )
    return apply_output_mask(grads, output_mask)


@decomposition("aten.native_layer_norm_backward", dtypes=FLOATS, upcast=False, replaces=UNCHECKED)
@decomposition("aten.native_batch_norm_backward", dtypes=FLOATS, upcast=False, replaces=UNCHECKED)
def norm_backward(grad_out: Tensor, input: Tensor, *options: Any) -> tuple[Optional, ...]:
    """Torch's entry, for a gradient with the dtype and the shape of the input."""
    checks.same_dtype(input=input, grad_out=grad_out)
    checks.shape("grad_out", grad_out, input.shape)
    return call_torch_decomposition(grad_out, input, *options)
