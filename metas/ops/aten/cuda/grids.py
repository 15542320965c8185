"""cuDNN's grid sampler and affine grid: bilinear, with zeros outside and the corners aligned."""

from torch import Tensor

from metas import checks
from metas.ops.aten import grid_sampler
from metas.registry import meta

MODES = (grid_sampler.BILINEAR, grid_sampler.ZEROS, True)


@meta("aten.cudnn_grid_sampler")
def sampled(self: Tensor, grid: Tensor) -> Tensor:
    return grid_sampler.grid_sampler(self, grid, *MODES, axes=2)


@meta("aten.cudnn_grid_sampler_backward")
def sampled_backward(self: Tensor, grid: Tensor, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    return grid_sampler.grid_sampler_backward(grad_output, self, grid, *MODES, [True] * 2, axes=2)


def _check(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    checks.shape(name, tensor, shape)
    checks.kernel_dtype(name, tensor)
    checks.require(tensor.numel() > 0, "{} must not be empty", name)


@meta("aten.cudnn_affine_grid_generator")
def affine_grid(theta: Tensor, N: int, C: int, H: int, W: int) -> Tensor:
    _check("theta", theta, (N, 2, 3))
    return theta.new_empty(N, H, W, 2)


@meta("aten.cudnn_affine_grid_generator_backward")
def affine_grid_backward(grad: Tensor, N: int, C: int, H: int, W: int) -> Tensor:
    _check("grad", grad, (N, H, W, 2))
    return grad.new_empty(N, 2, 3)
