"""The hash of a tensor: the exclusive or of its elements' bits."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from decomps.blocks.data_dependent import raise_if_any
from decomps.blocks.scans import scan
from decomps.blocks.signs import is_negative
from decomps.core.diagnostics import Declined
from decomps.core.entry import current_options
from decomps.core.registry import decomposition
from metas.checks import guard_or_false
from metas.ops.aten.reduction import reduced_dims, reduced_shape

_FRACTION_BITS, _BIAS = 52, 1023


def _bits_as_float64(x: Tensor) -> Tensor:
    """The bits of `x.double()` in an int64, without float64, which some targets lack."""
    raise_if_any(x.isnan(), "the bits of a NaN cannot be read in Core ATen")
    limits, size = torch.finfo(x.dtype), torch.where(x.isfinite(), x.abs(), 0)
    digits = round(-math.log2(limits.eps))
    mantissa, exponent = torch.frexp(size)
    fraction = ((2 * mantissa - 1) * 2.0**digits).long() * (1 << (_FRACTION_BITS - digits))
    bits = (exponent.long() + (_BIAS - 1)) * (1 << _FRACTION_BITS) + fraction
    if x.dtype == torch.float64:  # a subnormal number counts steps of the smallest one
        steps = size.clamp(max=limits.tiny) / limits.tiny / limits.eps
        bits = torch.where(size < limits.tiny, steps.long(), bits)
    bits = torch.where(size == 0, x.isinf().long() * ((2 * _BIAS + 1) << _FRACTION_BITS), bits)
    return bits + is_negative(x).long() * -(1 << 63)


@decomposition("aten.hash_tensor")
def hash_tensor(
    self: Tensor, dim: Sequence[int] = (), *, keepdim: bool = False, mode: int = 0
) -> Tensor:
    """The XOR of the elements as int64 or float64. A NaN raises, as its bits cannot be read."""
    if (target := current_options().target) and torch.uint64 not in target.dtypes:
        raise Declined(f"a hash is a uint64, which {target.name} lacks")
    dims = reduced_dims(self, dim)
    kept = [d for d in range(self.ndim) if d not in dims]
    shape = reduced_shape(self, dims, keepdim)
    if guard_or_false(self.numel() == 0):
        return self.new_zeros(shape, dtype=torch.int64)
    bits = _bits_as_float64(self) if self.is_floating_point() else self.long()
    rows = bits.permute([*kept, *dims]).flatten(len(kept)) if dims else bits[None]
    (running,) = scan(lambda earlier, later: [earlier[0] ^ later[0]], [rows], rows.ndim - 1)
    return running[..., -1].reshape(shape)
