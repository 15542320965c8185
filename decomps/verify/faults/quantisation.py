"""Where the kernels of quantisation are wrong; see docs/checking.md."""

from typing import Any

import torch
from torch import Tensor

from decomps.verify.faults.aten import Kernel
from decomps.verify.reference import corrects


def _within_int64(a: dict[str, Any]) -> dict[str, Any]:
    """The kernels cast a level to int64 before they clip it, so a huge one becomes the lowest."""
    x: Tensor = a["self"]
    if not x.is_floating_point() or not a["scale"].numel():
        return a
    most = min(a["scale"].abs().max().item() * 2.0**40, torch.finfo(x.dtype).max)
    return a | {"self": torch.empty_like(x).copy_(torch.where(x > most, most, x))}


@corrects("aten::fake_quantize_per_channel_affine_cachemask")
@corrects("aten::_fake_quantize_learnable_per_channel_affine")
def _per_channel(kernel: Kernel, **a: Any) -> Any:
    return kernel(**_within_int64(a))


@corrects("aten::_fake_quantize_learnable_per_tensor_affine_backward")
@corrects("aten::_fake_quantize_learnable_per_channel_affine_backward")
def _learnable_backward(kernel: Kernel, **a: Any) -> Any:
    results = kernel(**_within_int64(a))
    if not a["self"].numel():  # the kernel returns its arguments
        return tuple(torch.zeros_like(each, dtype=torch.float32) for each in results)
    if "axis" in a and a["self"].ndim == 1:  # the kernel adds up the channels
        columns = {name: a[name][:, None] for name in ("grad", "self")}
        return results[0], *kernel(**_within_int64(a | columns))[1:]
    return results


@corrects("aten::_weight_int8pack_mm")
def _int8_weights(kernel: Kernel, **a: Any) -> Any:
    """The kernel ignores the scales' stride, and in bfloat16 reads past a partial SIMD vector."""
    a["scales"], x, weight = a["scales"].contiguous(), a["self"], a["mat2"]
    if x.dtype == torch.bfloat16 and x.ndim == weight.ndim == 2 and (short := -x.shape[1] % 16):
        a |= {name: torch.constant_pad_nd(a[name], [0, short]) for name in ("self", "mat2")}
    return kernel(**a)


@corrects("aten::_weight_int4pack_mm_for_cpu")
def _int4_weights(kernel: Kernel, **a: Any) -> Any:
    return kernel(**a | {"qScaleAndZeros": a["qScaleAndZeros"].contiguous()})


@corrects("aten::_scaled_mm", "aten::_scaled_mm_v2")
def _scaled_product(kernel: Kernel, **a: Any) -> Any:
    """Processors with AMX go through oneDNN, where e4m3fn overflows to NaN, unlike a cast."""
    with torch.backends.mkldnn.flags(False, allow_tf32=None):
        return kernel(**a)
