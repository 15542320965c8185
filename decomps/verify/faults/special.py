"""Where ATen's special functions are wrong; see docs/checking.md."""

import functools
from typing import Any

import torch
from torch import Tensor

from decomps.verify.faults.aten import Kernel
from decomps.verify.reference import corrects, note_unverified
from metas.checks import FULL_FLOATS


@corrects("aten::polygamma")
def _trigamma(kernel: Kernel, **a: Any) -> Tensor:
    """For n = 1, the kernel has nine digits at most, and misses the negative poles."""
    result, x = kernel(**a), a["self"].double()
    if a["n"] != 1:
        return result
    mirrored = torch.special.zeta(2, torch.maximum(x, 1 - x))
    reflected = (torch.pi / (torch.pi * (x - x.round())).sin()).square() - mirrored
    return result.copy_(torch.where(x.isinf(), result, torch.where(x < 0.5, reflected, mirrored)))


@corrects(
    "aten::special_chebyshev_polynomial_t",
    "aten::special_chebyshev_polynomial_u",
    "aten::special_chebyshev_polynomial_v",
    "aten::special_chebyshev_polynomial_w",
    "aten::special_shifted_chebyshev_polynomial_t",
    "aten::special_shifted_chebyshev_polynomial_u",
    "aten::special_shifted_chebyshev_polynomial_v",
    "aten::special_shifted_chebyshev_polynomial_w",
    "aten::special_laguerre_polynomial_l",
    "aten::special_legendre_polynomial_p",
)
def _polynomial(kernel: Kernel, **a: Any) -> Tensor:
    """Before 2.14, a NaN can give uninitialised memory."""
    result = kernel(**a)
    x, n = (torch.as_tensor(a[name], device=result.device) for name in ("x", "n"))
    return result.masked_fill_(x.isnan() & (n >= 2) & n.isfinite(), torch.nan)


_MAX_POINTS = 4096


@functools.lru_cache(maxsize=1 << 16)
def _by_mpmath(name: str, *point: float) -> float:
    import mpmath  # torch needs it too, through sympy

    with mpmath.workdps(30):
        if name == "igamma":
            return float(mpmath.gammainc(point[0], 0, point[1], regularized=True))
        if name == "igammac":
            return float(mpmath.gammainc(*point, regularized=True))
        if name == "airy_ai":
            return float(mpmath.airyai(*point))
        return float(getattr(mpmath, f"bessel{name[-2]}")(int(name[-1]), *point))


def _with_mpmath_digits(name: str, kernel: Kernel, **a: Any) -> Tensor:
    """These kernels can be trusted for their poles, their limits and four digits."""
    result = kernel(**a)
    if result.dtype not in FULL_FLOATS:
        return result
    points = torch.stack([t.double().expand(result.shape) for t in a.values()], -1)
    is_regular = result.isfinite() & (points.isfinite() & (points != 0)).all(-1)
    distinct, place = points[is_regular].unique(dim=0, return_inverse=True)
    reason = f"more than {_MAX_POINTS} points"
    if len(distinct) <= _MAX_POINTS:
        try:
            values = [_by_mpmath(name, *point) for point in distinct.tolist()]
            return result.masked_scatter_(is_regular, result.new_tensor(values)[place])
        except Exception as error:  # its series do not converge everywhere
            reason = f"arguments that mpmath refuses ({type(error).__name__})"
    if note_unverified(f"{name} has {reason}, and its kernel has only four sure digits"):
        result.mul_(1 + 3e-6).add_(3e-7)
    return result


corrects("aten::special_bessel_j0")(functools.partial(_with_mpmath_digits, "bessel_j0"))
corrects("aten::special_bessel_j1")(functools.partial(_with_mpmath_digits, "bessel_j1"))
corrects("aten::special_bessel_y0")(functools.partial(_with_mpmath_digits, "bessel_y0"))
corrects("aten::special_bessel_y1")(functools.partial(_with_mpmath_digits, "bessel_y1"))
corrects("aten::special_airy_ai")(functools.partial(_with_mpmath_digits, "airy_ai"))
corrects("aten::igamma")(functools.partial(_with_mpmath_digits, "igamma"))
corrects("aten::igammac")(functools.partial(_with_mpmath_digits, "igammac"))
