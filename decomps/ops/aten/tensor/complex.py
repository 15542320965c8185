"""Complex numbers, by their real and imaginary parts."""

import math

import torch
from torch import Tensor

from decomps.blocks.precision import as_float
from decomps.core.registry import decomposition
from metas import checks
from metas.checks import FULL_FLOATS
from metas.compat import versions


def parts(self: Tensor) -> tuple[Tensor, ...]:
    return torch.view_as_real(self.clone() if self.is_conj() else self).unbind(-1)


@decomposition("aten.complex", dtypes=FULL_FLOATS)
def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    """real + i imag."""
    checks.same_dtype(real=real, imag=imag)
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imag), -1))


@decomposition("aten.polar", dtypes=(*FULL_FLOATS, *[torch.float16] * versions.POLAR_TAKES_HALF))
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """abs (cos angle + i sin angle)."""
    return from_parts(abs * angle.cos(), abs * angle.sin())


@decomposition("aten._conj_physical")
def conjugate(self: Tensor) -> Tensor:
    """real - i imag."""
    if not self.is_complex():
        return self
    real, imag = parts(self)
    return from_parts(real, -imag)


@decomposition("aten._conj", use_meta=False)
def lazy_conjugate(self: Tensor | complex) -> Tensor:
    """Core ATen has no conjugate view. In a functional graph, a copy serves as well."""
    if not isinstance(self, Tensor):  # a number that autograd had wrapped
        return torch.full((), self.conjugate(), dtype=torch.complex128)
    return torch.ops.aten._conj_physical(self)


@decomposition("aten.angle")
def angle(self: Tensor) -> Tensor:
    """atan2(imag, real); for a real number, pi if it is negative."""
    if self.is_complex():
        return torch.atan2(*parts(self)[::-1])
    x = as_float(self)
    return torch.where(x.isnan(), x, (x < 0).to(x.dtype) * math.pi)
