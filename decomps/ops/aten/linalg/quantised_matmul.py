"""Products of matrices in int8, int4 and float8."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from decomps.core.diagnostics import Declined
from decomps.core.registry import decomposition
from metas.checks import FLOAT8S, Size, guard_or_false
from metas.ops.aten.quantisation import ROWWISE, TENSORWISE
from metas.outputs import on_cpu

aten = torch.ops.aten


@decomposition("aten._int_mm")
def int_mm(self: Tensor, mat2: Tensor) -> Tensor:
    """Only the CPU has an integer `mm`. Float64 holds these sums exactly."""
    dtype = torch.int32 if on_cpu(self) else torch.float64
    return self.to(dtype) @ mat2.to(dtype)


@decomposition("aten._weight_int8pack_mm")
def int8_weights(self: Tensor, mat2: Tensor, scales: Tensor) -> Tensor:
    return (self @ mat2.to(self.dtype).T) * scales


class Packing(NamedTuple):
    """How a CPU lays out 4-bit weights: transposed, in blocks of rows, two rows to a byte."""

    block: int
    pairs_halves: bool
    """Whether row i of a whole block shares its bytes with row i + block / 2, or with i + 1."""

    def parts(self, rows: Size) -> list[tuple[Size, Size, Size, bool]]:
        """The whole blocks, and the rest: first row, blocks, rows in each, and their pairing."""
        whole, rest = rows // self.block, rows % self.block
        found = [(0, whole, self.block, self.pairs_halves), (rows - rest, 1, rest, False)]
        return [part for part in found if not guard_or_false(part[1] * part[2] == 0)] or found[:1]

    def pack(self, weight: Tensor) -> Tensor:
        rows, depth = weight.shape
        pieces = []
        for first, blocks, size, pairs_halves in self.parts(rows):
            part = weight.narrow(0, first, blocks * size)
            if pairs_halves:
                low, high = part.reshape(blocks, 2, size // 2, depth).unbind(1)
            else:
                low, high = part.reshape(blocks, size // 2, 2, depth).unbind(2)
            pieces.append(((high * 16 | low) & 255).mT.flatten())
        return torch.cat(pieces).view(rows, depth // 2).to(torch.uint8)

    def unpack(self, packed: Tensor) -> Tensor:
        """The weights in float32, in which every backend can divide."""
        rows, depth = packed.shape[0], packed.shape[1] * 2
        pieces = []
        for first, blocks, size, pairs_halves in self.parts(rows):
            part = packed.narrow(0, first, blocks * size).reshape(blocks, depth, size // 2)
            both = part.mT.float()
            high = (both / 16).floor()
            halves = torch.stack([both - 16 * high, high], 1 if pairs_halves else 2)
            pieces.append(halves.reshape(blocks * size, depth))
        return torch.cat(pieces)


@functools.cache
def _packing_of_this_cpu() -> Packing:
    """The layout depends on the vector width and the compiler, so it is read off the kernel."""
    with _disable_current_modes():
        noise = torch.Generator().manual_seed(0)
        weight = torch.randint(16, (208, 4), generator=noise, dtype=torch.int32, device="cpu")
        packed = aten._convert_weight_to_int4pack_for_cpu(weight, 1)
        for packing in (Packing(n, halves) for n in (64, 32, 16) for halves in (True, False)):
            if torch.equal(packing.pack(weight), packed):
                return packing
    raise Declined("this CPU packs 4-bit weights in a layout that is not known")


@decomposition("aten._convert_weight_to_int4pack_for_cpu")
def pack_int4(self: Tensor, _inner_k_tiles: int) -> Tensor:
    return _packing_of_this_cpu().pack(self)


@decomposition("aten._weight_int4pack_mm_for_cpu")
def int4_weights(self: Tensor, mat2: Tensor, group_size: int, scales_and_zeros: Tensor) -> Tensor:
    """A weight is (q - 8) scale + zero. A row has a scale and a zero per group of columns."""
    groups, rows, _ = scales_and_zeros.shape
    levels = _packing_of_this_cpu().unpack(mat2).reshape(rows, groups, group_size) - 8
    scale, zero = scales_and_zeros.transpose(0, 1).split(1, 2)
    return self @ (levels * scale + zero).reshape(rows, self.shape[1]).T


def _scaled_product(
    self: Tensor, mat2: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Tensor | None
) -> Tensor:
    def spread(scale: Tensor, shared: int) -> Tensor:
        if guard_or_false(scale.numel() == 1):
            return scale.reshape(())
        if scale.ndim == 2 and guard_or_false(scale.shape[shared] == 1):
            return scale
        raise Declined("only scales per tensor and per row have a decomposition")

    if {self.dtype, mat2.dtype} - set(FLOAT8S) or {scale_a.dtype, scale_b.dtype} != {torch.float32}:
        raise Declined("only float8 matrices with float32 scales have a decomposition")
    scale_a, scale_b = spread(scale_a, 1), spread(scale_b, 0)
    product = (self.float() * scale_a) @ (mat2.float() * scale_b)
    return product if bias is None else product + bias.flatten().float()


@decomposition("aten._scaled_mm")
def scaled_mm(
    self: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    """(A scale_a)(B scale_b) + bias. `scale_result` divides it, if e4m3fn or e5m2 is asked for."""
    if scale_result is None or out_dtype not in (torch.float8_e4m3fn, torch.float8_e5m2):
        return _scaled_product(self, mat2, scale_a, scale_b, bias)
    if not on_cpu(self):
        raise Declined("scale_result is known only for the CPU")
    product = _scaled_product(self, mat2, scale_a, scale_b, bias)
    return product * scale_result.reshape(()).reciprocal()


@decomposition("aten._scaled_mm_v2")
def scaled_mm_by_recipe(
    self: Tensor,
    mat2: Tensor,
    scale_a: Sequence[Tensor],
    recipe_a: Sequence[int],
    _swizzle_a: Sequence[int],
    scale_b: Sequence[Tensor],
    recipe_b: Sequence[int],
    _swizzle_b: Sequence[int],
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Tensor:
    if [*recipe_a, *recipe_b] not in ([TENSORWISE] * 2, [ROWWISE] * 2):
        raise Declined("only scales per tensor and per row have a decomposition")
    if [dim % 2 for dim in contraction_dim] not in ([], [1, 0]):
        raise Declined("no kernel contracts other dimensions than those of a matrix product")
    return _scaled_product(self, mat2, scale_a[0], scale_b[0], bias)
