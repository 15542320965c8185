"""Deformable convolution."""

from typing import Any

from torch import Tensor

from metas import checks
from metas.checks import Size, require
from metas.ops.torchvision import UNCHECKED
from metas.ops.torchvision.roi import check_kernel_dtype
from metas.registry import meta


def _output_size(size: Size, kernel: Size, stride: Size, padding: Size, dilation: Size) -> Size:
    require(kernel > 0, "weight must have a height and a width, got {}", kernel)
    require(stride > 0, "stride must be positive, got {}", stride)
    require(padding >= 0, "padding must not be negative, got {}", padding)
    require(dilation > 0, "dilation must be positive, got {}", dilation)
    slack = size + 2 * padding - dilation * (kernel - 1) - 1
    require(slack > -stride, "the kernel is larger than the padded input of size {}", size)
    # The kernel's division rounds towards zero, so a window may stick out by less than a stride.
    return 1 if checks.guard_or_false(slack < 0) else slack // stride + 1


@meta("torchvision.deform_conv2d", replaces=UNCHECKED)
def deform_conv2d(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    stride_h: Size,
    stride_w: Size,
    pad_h: Size,
    pad_w: Size,
    dilation_h: Size,
    dilation_w: Size,
    groups: Size,
    offset_groups: Size,
    use_mask: bool,
) -> Tensor:
    checks.rank("input", input, 4)
    checks.rank("weight", weight, 4)
    check_kernel_dtype("input", input)
    checks.same_dtype(input=input, weight=weight, offset=offset, mask=mask, bias=bias)
    checks.same_device(input=input, weight=weight, offset=offset, mask=mask, bias=bias)
    (batch, channels, height, width), (filters, depth, rows, columns) = input.shape, weight.shape
    for name, count, total in (
        ("groups", groups, filters),
        ("offset_groups", offset_groups, channels),
    ):
        require(count > 0, "{} must be positive, got {}", name, count)
        require(total % count == 0, "{} ({}) must divide {} channels", name, count, total)
    text = "input must have {} channels for this weight and these groups, got {}"
    require(depth * groups == channels, text, depth * groups, channels)
    sizes = (
        _output_size(height, rows, stride_h, pad_h, dilation_h),
        _output_size(width, columns, stride_w, pad_w, dilation_w),
    )
    checks.shape("offset", offset, (batch, 2 * offset_groups * rows * columns, *sizes))
    if use_mask:
        checks.shape("mask", mask, (batch, offset_groups * rows * columns, *sizes))
    else:
        require(mask.ndim > 0 and mask.shape[0] == batch, "mask must have the batch of input")
    checks.shape("bias", bias, (filters,))
    return input.new_empty((batch, filters, *offset.shape[2:]))


@meta("torchvision._deform_conv2d_backward", replaces=UNCHECKED)
def deform_conv2d_backward(grad: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    output = deform_conv2d(*arguments)
    checks.shape("grad", grad, output.shape)
    checks.same_dtype(input=output, grad=grad)
    return tuple(tensor.new_empty(tensor.shape) for tensor in arguments[:5])
