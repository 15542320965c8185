"""The ops that only forward-mode autograd calls."""

import torch
from torch import Tensor

from decomps.core.registry import decomposition
from metas.ops.aten import forward_mode


@decomposition("aten._new_zeros_with_same_feature_meta", use_meta=False)
def tangent_like(self: Tensor, other: Tensor, *, self_num_batch_dims: int = 0) -> Tensor:
    """Zeros with the strides and the offset of `other`, on which later views rely."""
    return forward_mode.tangent_like(self, other, self_num_batch_dims=self_num_batch_dims)


@decomposition("aten.glu_jvp")
def glu_jvp(glu: Tensor, x: Tensor, dx: Tensor, dim: int) -> Tensor:
    """The tangent of `glu = a sigmoid(b)`, where `a` and `b` are the halves of `x`."""
    gate, (da, db) = x.chunk(2, dim)[1].sigmoid(), dx.chunk(2, dim)
    return da * gate + glu * (db - gate * db)


@decomposition("aten.glu_backward_jvp")
def glu_backward_jvp(
    grad_x: Tensor, grad_glu: Tensor, x: Tensor, dgrad_glu: Tensor, dx: Tensor, dim: int
) -> Tensor:
    """The tangents of `grad_a = grad_glu sigmoid(b)` and `grad_b = grad_a a (1 - sigmoid(b))`."""
    (a, b), (da, db), grad_a = x.chunk(2, dim), dx.chunk(2, dim), grad_x.chunk(2, dim)[0]
    gate = b.sigmoid()
    dgrad_a = dgrad_glu * gate + grad_a * (db - gate * db)
    dgrad_b = (dgrad_a * a + grad_a * (da - a * gate * db)) * (1 - gate)
    return torch.cat([dgrad_a, dgrad_b], dim)
