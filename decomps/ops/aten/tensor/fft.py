"""The complex Fourier transform, on top of the core real one."""

from collections.abc import Sequence

import torch
from torch import Tensor

from decomps.core.registry import decomposition
from decomps.ops.aten.tensor.complex import from_parts, parts
from metas.checks import COMPLEXES


@decomposition("aten._fft_c2c", dtypes=COMPLEXES, cuda_dtypes=[torch.complex32])
def fft_c2c(self: Tensor, dim: Sequence[int], normalization: int, forward: bool) -> Tensor:
    """F(a + i b) = F(a) + i F(b). The inverse is the same with the two parts swapped."""
    if not dim:
        return self
    order = 1 if forward else -1
    spectra = (torch.ops.aten._fft_r2c(x, dim, normalization, False) for x in parts(self)[::order])
    (a_real, a_imag), (b_real, b_imag) = map(parts, spectra)
    return from_parts(*(a_real - b_imag, a_imag + b_real)[::order])
