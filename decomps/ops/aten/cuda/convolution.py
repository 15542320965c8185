"""The CUDA kernels behind `convolution`, for models that call them directly."""

from typing import Any

from torch import Tensor

from decomps.core.registry import decomposition
from metas import checks, schemas
from metas.ops.aten.cuda.convolution import as_convolution


@decomposition("aten.cudnn_convolution.default", "aten.cudnn_convolution_transpose", upcast=False)
@decomposition("aten._conv_depthwise2d", "aten.conv_depthwise3d", upcast=False)
def convolution(*args: Any, **kwargs: Any) -> Tensor:
    """`convolution`."""
    return as_convolution(schemas.bind(checks.current_op(), args, kwargs))


@decomposition("aten.cudnn_convolution_relu", "aten.cudnn_convolution_add_relu")
def rectified_convolution(*args: Any, **kwargs: Any) -> Tensor:
    """relu(convolution + alpha z)."""
    output = as_convolution(named := schemas.bind(checks.current_op(), args, kwargs))
    if "z" in named:
        output = output + (named["z"] if named["alpha"] is None else named["alpha"] * named["z"])
    return output.relu()
