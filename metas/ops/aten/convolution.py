"""Convolutions."""

from collections.abc import Sequence
from types import SimpleNamespace as Call
from typing import Any

from torch import Tensor

from metas import checks
from metas.checks import Size, require
from metas.outputs import Meta
from metas.registry import meta, validates


@meta("aten.convolution", wraps=True, replaces="accepts too large an output_padding")
def convolution(
    torch_meta: Meta, input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any
) -> Tensor:
    stride, _, dilation, transposed, output_padding, _ = options
    axes = weight.ndim - 2
    per_axis = (checks.per_axis(v, axes) for v in (stride, dilation, output_padding))
    for step, spacing, extra in zip(*per_axis, strict=False):
        text = "output_padding must be less than the stride or the dilation"
        require(not transposed or extra < step or extra < spacing, text)
    return torch_meta(input, weight, bias, *options)


def unread_tail(
    image: Tensor, output: Tensor, weight: Tensor, *geometry: Sequence[Size]
) -> list[Size]:
    """How many elements at the end of each axis no window reads, by stride, padding, dilation."""
    axes = zip(image.shape[2:], output.shape[2:], weight.shape[2:], *geometry, strict=True)
    return [
        size + 2 * pad - (count - 1) * step - (width - 1) * gap - 1
        for size, count, width, step, pad, gap in axes
    ]


@validates("aten.convolution_backward")
def check_gradient(call: Call) -> None:
    grad, input, weight = call.grad_output, call.input, call.weight
    checks.same_dtype(weight=weight, input=input, grad_output=grad)
    checks.rank("input", input, weight.ndim)
    checks.rank("grad_output", grad, weight.ndim)
    if not all(isinstance(n, int) and n for t in (grad, input, weight) for n in t.shape):
        return  # the kernel does not look at empty tensors, and symbols would gain guards
    image, output = (grad, input) if call.transposed else (input, grad)
    text = "grad_output of shape {} does not go with this input and weight"
    require(image.shape[1] == weight.shape[1] * call.groups, text, tuple(grad.shape))
    require(output.shape[:2] == (image.shape[0], weight.shape[0]), text, tuple(grad.shape))
    options = (call.stride, call.padding, call.dilation, call.output_padding)
    *geometry, extras = (checks.per_axis(values, weight.ndim - 2) for values in options)
    left = unread_tail(image, output, weight, *geometry)
    for unread, step, extra in zip(left, geometry[0], extras, strict=True):
        require(unread == extra if call.transposed else 0 <= unread < step, text, tuple(grad.shape))
