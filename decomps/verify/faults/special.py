"""Where ATen's special functions are wrong; see docs/differences.md."""

import functools
from typing import Any

import torch
from torch import Tensor

from decomps.core import registry
from decomps.verify.faults.aten import Kernel
from decomps.verify.reference import corrects


@corrects("aten::polygamma")
def _trigamma(kernel: Kernel, **a: Any) -> Tensor:
    """For n = 1, the kernel has nine digits at most, and misses the negative poles."""
    result, x = kernel(**a), a["self"].double()
    if a["n"] != 1:
        return result
    mirrored = torch.special.zeta(2, torch.maximum(x, 1 - x))
    reflected = (torch.pi / (torch.pi * (x - x.round())).sin()).square() - mirrored
    return result.copy_(torch.where(x.isinf(), result, torch.where(x < 0.5, reflected, mirrored)))


def _polynomial(kernel: Kernel, **a: Any) -> Tensor:
    """Before 2.14, a NaN can give uninitialised memory."""
    result = kernel(**a)
    x, n = (torch.as_tensor(a[name], device=result.device) for name in ("x", "n"))
    return result.masked_fill_(x.isnan() & (n >= 2) & n.isfinite(), torch.nan)


for _name in [
    *(f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"),
    "laguerre_polynomial_l",
    "legendre_polynomial_p",
]:
    corrects(f"aten::special_{_name}")(_polynomial)


def _short_of_digits(name: str, kernel: Kernel, **a: Any) -> Tensor:
    """In float64, these kernels can vouch for the leading digits only. Ours give the others."""
    result = kernel(**a)
    if result.dtype != torch.float64:
        return result
    ours = registry.entries()[getattr(torch.ops.aten, name).default](*a.values())
    return result.copy_(torch.where(ours.isclose(result, rtol=1e-4, atol=1e-5), ours, result))


_BESSEL = [f"special_bessel_{kind}{order}" for kind in "jy" for order in (0, 1)]
for _name in [*_BESSEL, "special_airy_ai", "igamma", "igammac"]:
    corrects(f"aten::{_name}")(functools.partial(_short_of_digits, _name))
