"""The CUDA kernels behind `convolution`, for models that call them directly."""

from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from metas import checks, schemas
from metas.checks import require
from metas.registry import meta


def as_convolution(named: dict[str, Any]) -> Tensor:
    """The call as `convolution`, from its named arguments. Depthwise means a group per channel."""
    image, extra = named["self"], named.get("output_padding")
    geometry = (
        named["stride"],
        named["padding"],
        named["dilation"],
        extra is not None,
        extra or [0],
    )
    groups = named.get("groups", image.shape[1])
    return torch.ops.aten.convolution(image, named["weight"], named.get("bias"), *geometry, groups)


@meta("aten.cudnn_convolution.default", "aten.cudnn_convolution_transpose")
@meta("aten.cudnn_convolution_relu", "aten.cudnn_convolution_add_relu")
@meta("aten._conv_depthwise2d", "aten.conv_depthwise3d")
def convolution(*args: Any, **kwargs: Any) -> Tensor:
    named = schemas.bind(checks.current_op(), args, kwargs)
    image, weight, is_cudnn = named["self"], named["weight"], "groups" in named
    checks.rank("self", image, *((4, 5) if is_cudnn else (2 + len(named["kernel_size"]),)))
    checks.rank("weight", weight, image.ndim)
    checks.kernel_dtype("self", image)
    checks.same_dtype(self=image, weight=weight, bias=named.get("bias"), z=named.get("z"))
    require(weight.numel() > 0, "weight must not be empty")
    if not is_cudnn:
        checks.shape("weight", weight, (weight.shape[0], 1, *named["kernel_size"]))
    output = as_convolution(named)
    if "z" in named:
        checks.shape("z", named["z"], output.shape)
    formats = {suggest_memory_format(t) for t in (image, weight)} - {torch.contiguous_format}
    formats = formats if is_cudnn and image.dtype != torch.float64 else set()
    return torch.empty_like(output, memory_format=next(iter(formats), torch.contiguous_format))
