"""Where torchvision's CPU kernels are wrong; see docs/checking.md."""

from typing import Any

import torch
from torch import Tensor

from decomps.verify.faults.aten import Kernel, dense
from decomps.verify.reference import corrects


@corrects("torchvision::roi_align")
def _roi_align(kernel: Kernel, **a: Any) -> Tensor:
    """For a sample outside the image, the kernel adds 0 times the first pixel, which may be NaN."""
    output, input = kernel(**a), a["input"]
    if input.ndim != 4 or input[..., :1, :1].isfinite().all():
        return output
    is_first = torch.zeros_like(input, dtype=torch.bool)
    is_first[..., 0, 0] = True
    reads_it = kernel(**a | {"input": is_first.to(input.dtype)}) > 0
    return torch.where(reads_it, output, kernel(**a | {"input": input.masked_fill(is_first, 0)}))


@corrects("torchvision::_roi_pool_backward", "torchvision::_ps_roi_pool_backward")
@corrects("torchvision::_ps_roi_align_backward")
def _ignores_strides_of_indices(kernel: Kernel, **a: Any) -> Tensor:
    return kernel(**dense(a))
