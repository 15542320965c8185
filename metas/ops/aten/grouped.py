"""Grouped matrix products, as in a mixture of experts."""

import torch
from torch import Tensor

from metas import checks
from metas.checks import require
from metas.registry import meta


@meta("aten._grouped_mm", replaces="refuses float32 and float16, and has other strides")
def grouped_mm(
    self: Tensor,
    mat2: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """Each row of the result starts at a multiple of 16 bytes."""
    checks.dtype("self", self, (torch.float32, *checks.HALVES))
    checks.same_dtype(self=self, mat2=mat2)
    checks.rank("self", self, 2, 3)
    checks.rank("mat2", mat2, 2, 3)
    require(bias is None, "bias is not supported")
    require(out_dtype in (None, self.dtype), "out_dtype must be the dtype of self")
    needs_offsets = 2 in (self.ndim, mat2.ndim)
    require((offs is not None) == needs_offsets, "offs must be given just if an operand is 2-D")
    text = "self {} and mat2 {} must agree in the dimension that is summed over"
    require(self.shape[-1] == mat2.shape[-2], text, tuple(self.shape), tuple(mat2.shape))
    counts = [t.shape[0] for t in (self, mat2) if t.ndim == 3]
    if offs is not None:
        checks.rank("offs", offs, 1)
        checks.dtype("offs", offs, (torch.int32,))
        counts.append(offs.shape[0])
    require(counts[0] == counts[-1], "the numbers of groups must agree, got {}", counts)
    rows, columns, unit = self.shape[-2], mat2.shape[-1], 16 // self.dtype.itemsize
    stride = (columns + unit - 1) // unit * unit
    if self.ndim != mat2.ndim:
        return self.new_empty_strided((rows, columns), (stride, 1))
    return self.new_empty_strided((counts[0], rows, columns), (rows * stride, stride, 1))
