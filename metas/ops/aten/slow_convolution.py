"""The kernels behind `convolution`, for models that call them directly."""

from collections.abc import Sequence
from types import SimpleNamespace as Call
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from metas import checks
from metas.checks import Size, require
from metas.compat.tracing import uses_decomps_table
from metas.outputs import apply_output_mask, cpu_memory_format
from metas.registry import current_call, derivative, meta

aten = torch.ops.aten
Sizes = Sequence[Size]
_STATIC = "cannot take symbolic sizes"


def as_convolution(*args: Any, **kwargs: Any) -> Tensor:
    """The running op, as a call of `convolution`. The arguments are found by their names."""
    named = vars(current_call(args, kwargs))
    image, weight = named["self"], named["weight"]
    is_batched, is_transposed = image.ndim == weight.ndim, "output_padding" in named
    image = image if is_batched else image[None]
    groups = named.get("groups", 1)
    if checks.current_op() is aten.slow_conv3d_forward.default:
        groups = image.shape[1] // weight.shape[1]
    geometry = (named["stride"], named["padding"], named.get("dilation", [1]))
    extra = named.get("output_padding", [0])
    output = aten.convolution(image, weight, named["bias"], *geometry, is_transposed, extra, groups)
    return output if is_batched else output[0]


def _layout(*tensors: Tensor) -> torch.memory_format:
    """On the CPU, the result is channels last if the image or the weights are."""
    is_last = any(cpu_memory_format(t) == torch.channels_last for t in tensors)
    return torch.channels_last if is_last else torch.contiguous_format


def _check_operands(
    image: Tensor, weight: Tensor, kernel_size: Sizes, ranks: Sequence[int]
) -> None:
    checks.rank("self", image, *ranks)
    checks.rank("weight", weight, ranks[0])
    checks.shape("weight", weight, (*weight.shape[:2], *checks.per_axis(kernel_size, ranks[0] - 2)))
    require(weight.numel() > 0, "weight must not be empty")
    checks.same_dtype(self=image, weight=weight)


@meta("aten._slow_conv2d_forward", fixed={"ranks": (4,)})
@meta("aten.slow_conv3d_forward", fixed={"ranks": (5,)})
@meta("aten.slow_conv_dilated2d", fixed={"ranks": (4, 3)})
@meta("aten.slow_conv_dilated3d", "aten.slow_conv_transpose3d", fixed={"ranks": (5, 4)})
@meta("aten.slow_conv_transpose2d", fixed={"ranks": (4,)}, replaces=_STATIC)
def slow_convolution(*args: Any, ranks: Sequence[int], **kwargs: Any) -> Tensor:
    """`slow_conv_transpose2d` needs a batch: its kernel would reshape the caller's image."""
    named = vars(current_call(args, kwargs))
    image, weight = named["self"], named["weight"]
    _check_operands(image, weight, named["kernel_size"], ranks)
    is_plain = "dilation" not in named
    integers = checks.INTEGERS if is_plain else (torch.int64,)
    checks.kernel_dtype("self", image, (*checks.FLOATS, *integers))
    checks.same_dtype(self=image, bias=named["bias"])
    output = as_convolution(*args, **kwargs)
    layout = _layout(image, weight) if image.ndim == weight.ndim == 4 else torch.contiguous_format
    return torch.empty_like(output, memory_format=layout)


@meta("aten.mkldnn_convolution", replaces="has no kernel for fake tensors")
def mkldnn_convolution(self: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    checks.rank("self", self, weight.ndim)
    checks.dtype("self", self, (torch.float32, *checks.HALVES))
    checks.same_dtype(self=self, weight=weight)
    output = as_convolution(self, weight, bias, *options)
    formats = {suggest_memory_format(t) for t in (self, weight)} - {torch.contiguous_format}
    return torch.empty_like(output, memory_format=next(iter(formats), torch.contiguous_format))


@meta("aten._slow_conv2d_backward.output_mask")
def slow_convolution_backward(
    grad_output: Tensor,
    self: Tensor,
    weight: Tensor,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    output_mask: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    output = aten._slow_conv2d_forward(self, weight, kernel_size, None, stride, padding)
    checks.shape("grad_output", grad_output, output.shape)
    checks.same_dtype(self=self, grad_output=grad_output)
    checks.kernel_dtype("self", self)
    grads = [torch.empty_like(t, memory_format=_layout(self, weight)) for t in (self, weight)]
    return apply_output_mask((*grads, weight.new_empty(weight.shape[0])), output_mask)


@meta("aten.conv_tbc", replaces=_STATIC)
def conv_tbc(self: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    checks.rank("self", self, 3)
    checks.rank("weight", weight, 3)
    (steps, batch, channels), (taps, _, outputs) = self.shape, weight.shape
    checks.shape("weight", weight, (taps, channels, outputs))
    checks.shape("bias", bias, (outputs,))
    checks.same_dtype(self=self, weight=weight)
    checks.kernel_dtype("self", self, (*checks.INEXACT, *checks.INTEGERS))
    length = steps + 2 * pad - taps + 1
    require(length >= 0, "weight has more taps ({}) than the padded input has steps", taps)
    return self.new_empty((length, batch, outputs))


def time_windows(self: Tensor, taps: Size, pad: Size) -> Tensor:
    """(steps, batch, channels) as (windows, batch, taps * channels)."""
    padded = torch.constant_pad_nd(self, [0, 0, 0, 0, pad, pad])
    count = padded.shape[0] - taps + 1
    starts, offsets = (torch.arange(n, device=self.device) for n in (count, taps))
    read = padded.index_select(0, (starts[:, None] + offsets).flatten())
    return read.unflatten(0, (count, taps)).transpose(1, 2).flatten(2)


@derivative("aten.conv_tbc", saves=["self", "weight"], when=uses_decomps_table, replaces=_STATIC)
def conv_tbc_gradients(grad: Tensor, call: Call) -> dict[str, Tensor]:
    taps, flipped = call.weight.shape[0], call.weight.flip(0).mT.flatten(0, 1)
    windows = time_windows(call.self, taps, call.pad).flatten(0, 1)
    return {
        "self": time_windows(grad, taps, taps - 1 - call.pad) @ flipped.conj(),
        "weight": (windows.mH @ grad.flatten(0, 1)).view(call.weight.shape),
        "bias": grad.sum([0, 1]),
    }
