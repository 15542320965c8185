"""Pooling over regions of interest. A row of `rois` is an image's index, then x1, y1, x2, y2."""

from collections.abc import Sequence

import torch
from torch import Tensor

from metas import checks
from metas.checks import Size, require
from metas.ops.torchvision import UNCHECKED
from metas.outputs import on_cpu
from metas.registry import meta

ON_META = "puts its second result on the meta device"


def check_kernel_dtype(name: str, tensor: Tensor) -> None:
    allowed = (torch.float16, *checks.FULL_FLOATS) if on_cpu(tensor) else checks.FLOATS
    checks.kernel_dtype(name, tensor, allowed)


def _check_rois(name: str, tensor: Tensor, rois: Tensor) -> None:
    checks.rank(name, tensor, 4)
    checks.rank("rois", rois, 2)
    checks.shape("rois", rois, (rois.shape[0], 5))
    checks.same_dtype(**{name: tensor}, rois=rois)
    checks.same_device(**{name: tensor}, rois=rois)
    check_kernel_dtype(name, tensor)


def _pooled_shape(
    rois: Tensor, channels: Size, bins: Sequence[Size], is_sensitive: bool
) -> tuple[Size, ...]:
    for count in bins:
        least = int(is_sensitive)
        require(count >= least, "the pooled size must be at least {}, got {}", least, bins)
    if is_sensitive:
        text = "the channels ({}) must be a multiple of the number of bins {}"
        require(channels % (bins[0] * bins[1]) == 0, text, channels, bins)
        channels = channels // (bins[0] * bins[1])
    return (rois.shape[0], channels, *bins)


def _pooled(input: Tensor, rois: Tensor, bins: Sequence[Size], is_sensitive: bool) -> Tensor:
    _check_rois("input", input, rois)
    return input.new_empty(_pooled_shape(rois, input.shape[1], bins, is_sensitive))


def _with_indices(output: Tensor) -> tuple[Tensor, Tensor]:
    return output, torch.empty_like(output, dtype=torch.int32)


def _grad_input(
    grad: Tensor,
    rois: Tensor,
    bins: Sequence[Size],
    shape: Sequence[Size],
    is_sensitive: bool,
    **indices: Tensor,
) -> Tensor:
    _check_rois("grad", grad, rois)
    checks.shape("grad", grad, _pooled_shape(rois, shape[1], bins, is_sensitive))
    for name, tensor in indices.items():
        checks.shape(name, tensor, grad.shape)
        checks.dtype(name, tensor, (torch.int32,))
    return grad.new_empty(shape)


@meta("torchvision.roi_align", replaces=UNCHECKED)
def roi_align(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: Size,
    pooled_width: Size,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    return _pooled(input, rois, (pooled_height, pooled_width), is_sensitive=False)


@meta("torchvision.roi_pool", replaces=ON_META, fixed={"is_sensitive": False})
@meta("torchvision.ps_roi_pool", replaces=ON_META, fixed={"is_sensitive": True})
def roi_pool(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: Size,
    pooled_width: Size,
    *,
    is_sensitive: bool,
) -> tuple[Tensor, Tensor]:
    return _with_indices(_pooled(input, rois, (pooled_height, pooled_width), is_sensitive))


@meta("torchvision.ps_roi_align", replaces=ON_META)
def ps_roi_align(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: Size,
    pooled_width: Size,
    sampling_ratio: int,
) -> tuple[Tensor, Tensor]:
    return _with_indices(_pooled(input, rois, (pooled_height, pooled_width), is_sensitive=True))


@meta("torchvision._roi_align_backward", replaces=UNCHECKED)
def roi_align_backward(
    grad: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: Size,
    pooled_width: Size,
    batch_size: Size,
    channels: Size,
    height: Size,
    width: Size,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    bins, shape = (pooled_height, pooled_width), (batch_size, channels, height, width)
    return _grad_input(grad, rois, bins, shape, is_sensitive=False)


@meta("torchvision._roi_pool_backward", replaces=UNCHECKED)
def roi_pool_backward(
    grad: Tensor,
    rois: Tensor,
    argmax: Tensor,
    spatial_scale: float,
    pooled_height: Size,
    pooled_width: Size,
    *shape: Size,
) -> Tensor:
    bins = (pooled_height, pooled_width)
    return _grad_input(grad, rois, bins, shape, is_sensitive=False, argmax=argmax)


@meta("torchvision._ps_roi_pool_backward", replaces=UNCHECKED)
@meta("torchvision._ps_roi_align_backward", replaces=UNCHECKED)
def ps_roi_backward(
    grad: Tensor,
    rois: Tensor,
    channel_mapping: Tensor,
    spatial_scale: float,
    pooled_height: Size,
    pooled_width: Size,
    *rest: Size,
) -> Tensor:
    """Both schemas end in the shape of the input."""
    bins, shape = (pooled_height, pooled_width), rest[-4:]
    return _grad_input(grad, rois, bins, shape, is_sensitive=True, channel_mapping=channel_mapping)
