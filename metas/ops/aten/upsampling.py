"""Upsampling.

Torch replaces the nearest-neighbour ops with a Python formula before any table sees them, so the
correction has to take that formula's place.
"""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from metas import checks
from metas.checks import Size, guard_or_false, require
from metas.compat.tracing import uses_decomps_table
from metas.outputs import on_cpu
from metas.registry import composite, derivative, meta, validates

FAULT = "picks other pixels than the kernel for some scales"
OFF_BY_A_LEVEL = "rounds bytes otherwise than the kernel"
STATIC = "cannot take symbolic sizes"


def _has_shortcuts(input: Tensor, output_size: Sequence[Size]) -> bool:
    """Whether the kernel ignores the scale on an axis that keeps or doubles its size."""
    if len(output_size) == 1 or not on_cpu(input):
        return False
    is_channels_last = suggest_memory_format(input) != torch.contiguous_format
    is_small = len(output_size) == 2 and guard_or_false(sum(output_size) <= 128)
    return is_small or (is_channels_last and guard_or_false(input.shape[1] > 3))


@composite("aten.upsample_nearest1d.default", when=uses_decomps_table, replaces=FAULT)
@composite("aten.upsample_nearest2d.default", when=uses_decomps_table, replaces=FAULT)
@composite("aten.upsample_nearest3d.default", when=uses_decomps_table, replaces=FAULT)
@composite("aten._upsample_nearest_exact1d.default", when=uses_decomps_table, replaces=FAULT)
@composite("aten._upsample_nearest_exact2d.default", when=uses_decomps_table, replaces=FAULT)
@composite("aten._upsample_nearest_exact3d.default", when=uses_decomps_table, replaces=FAULT)
def nearest(input: Tensor, output_size: Sequence[Size], *scales: float | None) -> Tensor:
    """Output i reads input floor(i s), or if exact floor((i + 1/2) s), with s in float32."""
    name = checks.current_op().overloadpacket.__name__
    axes, exact = int(name[-2]), "exact" in name
    checks.rank("input", input, axes + 2)
    checks.kernel_dtype("input", input, (*checks.FLOATS, torch.uint8))
    require(len(output_size) == axes, "output_size must have {} elements", axes)
    for size in (*input.shape[1:], *output_size):
        require(size > 0, "input {} and output_size {} must not be empty", input.shape, output_size)
    indices = []
    for axis, (size, count) in enumerate(zip(input.shape[2:], output_size, strict=True)):
        place = torch.arange(count, dtype=torch.float32, device=input.device)
        factor = scales[axis] if axis < len(scales) else None
        if not exact and factor not in (None, 1, 2) and _has_shortcuts(input, output_size):
            factor = (
                None
                if guard_or_false(count == size) or guard_or_false(count == 2 * size)
                else factor
            )
        step = 1 / factor if factor is not None and factor > 0 else place.new_full((), size) / count
        index = ((place + 0.5 if exact else place) * step).long().clamp(max=size - 1)
        indices.append(index.view(-1, *[1] * (axes - 1 - axis)))
    output = torch.ops.aten._unsafe_index(input, [None, None, *indices])
    return output.contiguous(memory_format=suggest_memory_format(input))


@composite("aten.upsample_nearest1d.vec", when=uses_decomps_table, replaces=FAULT)
@composite("aten.upsample_nearest2d.vec", when=uses_decomps_table, replaces=FAULT)
@composite("aten.upsample_nearest3d.vec", when=uses_decomps_table, replaces=FAULT)
@composite("aten._upsample_nearest_exact1d.vec", when=uses_decomps_table, replaces=FAULT)
@composite("aten._upsample_nearest_exact2d.vec", when=uses_decomps_table, replaces=FAULT)
@composite("aten._upsample_nearest_exact3d.vec", when=uses_decomps_table, replaces=FAULT)
def nearest_by_size_or_factors(
    input: Tensor, output_size: Sequence[Size] | None, scale_factors: Sequence[float] | None
) -> Tensor:
    return nearest(input, _output_size(input, output_size, scale_factors), *(scale_factors or ()))


def _output_size(
    input: Tensor, output_size: Sequence[Size] | None, scale_factors: Sequence[float] | None
) -> Sequence[Size]:
    text = "give either output_size or scale_factors"
    require((output_size is None) != (scale_factors is None), text)
    if output_size is None:
        assert scale_factors is not None
        require(len(scale_factors) == input.ndim - 2, "scale_factors must have one for each axis")
        pairs = zip(input.shape[2:], scale_factors, strict=True)
        output_size = [n * int(f) if f == int(f) else torch.sym_int(n * f) for n, f in pairs]
    return output_size


def _lowers_bytes(input: Tensor, *_args: Any, **_kwargs: Any) -> bool:
    return input.dtype == torch.uint8 and uses_decomps_table()


@derivative("aten.upsample_bilinear2d.default", when=_lowers_bytes, replaces=OFF_BY_A_LEVEL)
@derivative("aten.upsample_bicubic2d.default", when=_lowers_bytes, replaces=OFF_BY_A_LEVEL)
def no_gradient(_grad: Tensor, _call: SimpleNamespace) -> dict[str, Tensor]:
    """Bytes have none. This displaces torch's formula, so that the op reaches the table."""
    return {}


@composite("aten.upsample_bilinear2d.vec", when=_lowers_bytes, replaces=OFF_BY_A_LEVEL)
@composite("aten.upsample_bicubic2d.vec", when=_lowers_bytes, replaces=OFF_BY_A_LEVEL)
def bytes_by_size_or_factors(
    input: Tensor,
    output_size: Sequence[Size] | None,
    align_corners: bool,
    scale_factors: Sequence[float] | None,
) -> Tensor:
    size = _output_size(input, output_size, scale_factors)
    op = checks.current_op().overloadpacket.default
    return op(input, size, align_corners, *(scale_factors or ()))


@meta(
    "aten.upsample_nearest1d_backward", "aten._upsample_nearest_exact1d_backward", replaces=STATIC
)
@meta(
    "aten.upsample_nearest3d_backward", "aten._upsample_nearest_exact3d_backward", replaces=STATIC
)
@meta("aten.upsample_linear1d_backward", "aten.upsample_bilinear2d_backward", replaces=STATIC)
@meta("aten.upsample_trilinear3d_backward", "aten.upsample_bicubic2d_backward", replaces=STATIC)
def backward(
    grad_output: Tensor, output_size: Sequence[Size], input_size: Sequence[Size], *_rest: Any
) -> Tensor:
    name = checks.current_op().overloadpacket.__name__.removesuffix("d_backward")
    axes = int(name[-1])
    require(len(output_size) == axes, "output_size must have {} elements", axes)
    require(len(input_size) == axes + 2, "input_size must have {} elements", axes + 2)
    for size in (*input_size[2:], *output_size):
        require(size > 0, "input_size {} and output_size {} are empty", input_size, output_size)
    checks.shape("grad_output", grad_output, (*input_size[:2], *output_size))
    bytes_too = (torch.uint8,) if "nearest" in name and not on_cpu(grad_output) else ()
    checks.kernel_dtype("grad_output", grad_output, (*checks.FLOATS, *bytes_too))
    follows = name in ("upsample_bilinear2", "upsample_trilinear3")
    layout = suggest_memory_format(grad_output) if follows else torch.contiguous_format
    return grad_output.new_empty(input_size).contiguous(memory_format=layout)


@validates("aten.upsample_bilinear2d.default", "aten.upsample_bicubic2d.default")
def check_image(call: SimpleNamespace) -> None:
    checks.rank("self", call.self, 4)
    checks.kernel_dtype("self", call.self, (*checks.FLOATS, *[torch.uint8] * on_cpu(call.self)))


@validates("aten.upsample_trilinear3d.default")
def check_trilinear(call: SimpleNamespace) -> None:
    checks.rank("self", call.self, 5)
    checks.kernel_dtype("self", call.self, checks.FLOATS)
