"""Where the kernels behind `rsample` are wrong; see docs/checking.md."""

import functools
from typing import Any

import torch
from torch import Tensor

from decomps.verify.faults.aten import Kernel
from decomps.verify.reference import corrects, note_unverified


@functools.cache
def _laguerre_rule() -> list[list[float]]:
    import mpmath  # torch needs it too, through sympy

    return [list(map(float, column)) for column in mpmath.gauss_quadrature(48, "laguerre")]


@corrects("aten::_dirichlet_grad")
def _dirichlet_grad(kernel: Kernel, **a: Any) -> Tensor:
    """For alpha <= 6 and total - alpha > 1000, the kernel uses a fit far outside its range."""
    result = kernel(**a)
    x, alpha, total = torch.broadcast_tensors(a["x"], a["alpha"], a["total"])
    is_fitted = total * x * (1 - x) >= torch.where(x > 0.5, 0.75, 2.5)
    is_wrong = is_fitted & (alpha <= 6) & (total - alpha > 1000)
    if not is_wrong.any():
        return result
    x, alpha, total = (t[is_wrong].double()[:, None] for t in (x, alpha, total))
    nodes, weights = x.new_tensor(_laguerre_rule())
    beyond = -((-x).log1p() - nodes / (total - alpha)).expm1()
    score = beyond.log() - alpha.digamma() + total.digamma()
    right = (score * (beyond / x) ** (alpha - 1) / (total - alpha)) @ weights
    if result.dtype == torch.float64 and note_unverified(
        "_dirichlet_grad has only seven sure digits here"
    ):
        right = right * (1 + 1e-9)
    return result.masked_scatter_(is_wrong, right.to(result.dtype))
