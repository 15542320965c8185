"""Grid sampling and affine grids."""

from collections.abc import Sequence
from types import SimpleNamespace

import torch
from torch import Tensor

from metas import checks
from metas.checks import Size, opmath_dtype, require
from metas.compat import versions
from metas.compat.tracing import uses_decomps_table
from metas.registry import derivative, meta

BILINEAR, NEAREST, BICUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)
_FAULT = "accepts empty images and mismatched dtypes"


@meta("aten.grid_sampler_2d", fixed={"axes": 2}, replaces=_FAULT)
@meta("aten.grid_sampler_3d", fixed={"axes": 3}, replaces=_FAULT)
def grid_sampler(
    input: Tensor,
    grid: Tensor,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
    *,
    axes: int,
) -> Tensor:
    checks.rank("input", input, axes + 2)
    checks.rank("grid", grid, axes + 2)
    checks.shape("grid", grid, (input.shape[0], *grid.shape[1:-1], axes))
    for size in input.shape[2:]:
        require(size > 0, "input must have no empty spatial dimension, got {}", input.shape)
    checks.same_device(input=input, grid=grid)
    checks.kernel_dtype("input", input)
    checks.same_dtype(input=input, grid=grid)
    has_bicubic = axes == 2 or versions.SAMPLES_VOLUMES_BICUBICALLY
    modes = (BILINEAR, NEAREST, BICUBIC) if has_bicubic else (BILINEAR, NEAREST)
    checks.one_of("interpolation_mode", interpolation_mode, modes)
    checks.one_of("padding_mode", padding_mode, (ZEROS, BORDER, REFLECTION))
    return input.new_empty((*input.shape[:2], *grid.shape[1:-1]))


@meta("aten.grid_sampler_2d_backward", fixed={"axes": 2}, replaces=_FAULT)
@meta("aten.grid_sampler_3d_backward", fixed={"axes": 3}, replaces=_FAULT)
def grid_sampler_backward(
    grad_output: Tensor,
    input: Tensor,
    grid: Tensor,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
    output_mask: Sequence[bool],
    *,
    axes: int,
) -> tuple[Tensor | None, Tensor]:
    output = grid_sampler(input, grid, interpolation_mode, padding_mode, align_corners, axes=axes)
    checks.shape("grad_output", grad_output, output.shape)
    checks.same_dtype(input=input, grad_output=grad_output)
    return input.new_empty(input.shape) if output_mask[0] else None, grid.new_empty(grid.shape)


def base_grid(like: Tensor, extents: Sequence[Size], align_corners: bool) -> Tensor:
    """The homogeneous coordinates (x, y, [z,] 1) of every pixel, one pixel a row."""
    dtype = opmath_dtype(like.dtype)
    columns = [like.new_ones(extents, dtype=dtype)]
    for axis, extent in enumerate(extents):
        doubled = 2 * torch.arange(extent, dtype=dtype, device=like.device) - (extent - 1)
        line = doubled / (extent - 1 if align_corners and extent > 1 else extent)
        columns.append(line.view(-1, *[1] * (len(extents) - 1 - axis)).expand(extents))
    return torch.stack(columns[::-1], -1).flatten(0, -2)


def _needs_own_derivative(theta: Tensor, size: Sequence[Size], align_corners: bool) -> bool:
    return uses_decomps_table() or not all(isinstance(extent, int) for extent in size)


@derivative(
    "aten.affine_grid_generator",
    when=_needs_own_derivative,
    replaces="the backward cannot take a symbolic size",
)
def affine_grid_gradient(grad: Tensor, call: SimpleNamespace) -> dict[str, Tensor]:
    base = base_grid(grad, call.size[2:], call.align_corners)
    with torch.autocast(grad.device.type, enabled=False):
        return {"theta": (grad.flatten(1, -2).mT.to(base.dtype) @ base).to(grad.dtype)}
