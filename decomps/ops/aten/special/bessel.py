"""The Bessel functions of orders 0 and 1, and Airy's function.

Each is a fitted polynomial for small x, and its asymptotic form with a fitted factor for large x.
"""

import math

import torch
from torch import Tensor

from decomps.blocks.fits import fitted
from decomps.blocks.precision import as_float
from decomps.blocks.signs import is_negative
from decomps.core.registry import decomposition
from metas.checks import NON_COMPLEX, SPECIAL_DTYPES


def _with_parity(order: int, x: Tensor, value: Tensor) -> Tensor:
    return torch.where(is_negative(x), -value, value) if order else value


def _near_origin(name: str, order: int, x: Tensor, pole: float) -> Tensor:
    """A(x^2) log x + B(x^2) for order 0; x times that, plus pole / x, for order 1."""
    square = x * x
    regular = fitted(f"{name}{order}_log", square) * x.log() + fitted(f"{name}{order}_rest", square)
    if not order:
        return regular
    return torch.where(x == 0, pole * math.inf, x * regular + x.new_full((), pole) / x)


def _wave(name: str, x: Tensor) -> tuple[Tensor, Tensor]:
    """The two parts of (P + i Q) sqrt(2) exp(i (x - pi / 4)), without rounding x - pi / 4."""
    inverse_square, sine, cosine = 1 / (x * x), x.sin(), x.cos()
    p, q = fitted(f"{name}_p", inverse_square), fitted(f"{name}_q", inverse_square) / x
    return p * (cosine + sine) - q * (sine - cosine), p * (sine - cosine) + q * (cosine + sine)


@decomposition("aten.special_i0e", dtypes=NON_COMPLEX, fixed={"order": 0})
@decomposition("aten.special_i1e", dtypes=NON_COMPLEX, fixed={"order": 1})
def scaled_i(self: Tensor, *, order: int) -> Tensor:
    """exp(-|x|) I(x)."""
    x = as_float(self)
    size = x.abs()
    far = fitted(f"i{order}e_far", 1 / size) / size.sqrt()
    return _with_parity(order, x, torch.where(size < 8, fitted(f"i{order}e", size), far))


@decomposition("aten.i0", dtypes=NON_COMPLEX, fixed={"order": 0})
@decomposition("aten.special_i1", dtypes=NON_COMPLEX, fixed={"order": 1})
@decomposition("aten.special_modified_bessel_i0", dtypes=SPECIAL_DTYPES, fixed={"order": 0})
@decomposition("aten.special_modified_bessel_i1", dtypes=SPECIAL_DTYPES, fixed={"order": 1})
def modified_i(self: Tensor, *, order: int) -> Tensor:
    """I(x), which is finite for a little longer than exp(|x|). NaN at infinity, as in eager."""
    size, scaled = as_float(self).abs(), scaled_i(self, order=order)
    spare = torch.where(size > 88, 8.0, torch.zeros_like(size))
    return scaled * (size - spare).exp() * spare.exp()


@decomposition("aten.special_modified_bessel_k0", dtypes=SPECIAL_DTYPES, fixed={"order": 0})
@decomposition("aten.special_modified_bessel_k1", dtypes=SPECIAL_DTYPES, fixed={"order": 1})
@decomposition(
    "aten.special_scaled_modified_bessel_k0",
    dtypes=SPECIAL_DTYPES,
    fixed={"order": 0, "scaled": True},
)
@decomposition(
    "aten.special_scaled_modified_bessel_k1",
    dtypes=SPECIAL_DTYPES,
    fixed={"order": 1, "scaled": True},
)
def modified_k(self: Tensor, *, order: int, scaled: bool = False) -> Tensor:
    """K(x), or exp(x) K(x)."""
    x = as_float(self)
    near, far = _near_origin("k", order, x, 1.0), fitted(f"k{order}_far", 1 / x) / x.sqrt()
    if scaled:
        return torch.where(x < 1, near * x.exp(), far)
    return torch.where(x < 1, near, far * (-x).exp())


@decomposition("aten.special_bessel_j0", dtypes=SPECIAL_DTYPES, fixed={"order": 0})
@decomposition("aten.special_bessel_j1", dtypes=SPECIAL_DTYPES, fixed={"order": 1})
def bessel_j(self: Tensor, *, order: int) -> Tensor:
    """J(x)."""
    x = as_float(self)
    size = x.abs()
    far = _wave(f"hankel{order}", size)[order] / size.sqrt()
    return _with_parity(order, x, torch.where(size < 5, fitted(f"j{order}", size), far))


@decomposition("aten.special_bessel_y0", dtypes=SPECIAL_DTYPES, fixed={"order": 0})
@decomposition("aten.special_bessel_y1", dtypes=SPECIAL_DTYPES, fixed={"order": 1})
def bessel_y(self: Tensor, *, order: int) -> Tensor:
    """Y(x)."""
    x = as_float(self)
    cosine, sine = _wave(f"hankel{order}", x)
    far = (-cosine if order else sine) / x.sqrt()
    near = _near_origin("y", order, x, -2 / math.pi)
    return torch.where(x < 2, near, torch.where(x < 5, fitted(f"y{order}", x), far))


@decomposition("aten.special_spherical_bessel_j0", dtypes=SPECIAL_DTYPES)
def spherical_j0(x: Tensor) -> Tensor:
    """sin(x) / x."""
    x = as_float(x)
    return torch.where(x == 0, 1, torch.where(x.isinf(), 0, x.sin() / x))


@decomposition("aten.special_airy_ai", dtypes=SPECIAL_DTYPES)
def airy_ai(x: Tensor) -> Tensor:
    """Decays in zeta = 2/3 |x|^(3/2) for x > 0, and oscillates for x < 0. NaN at infinity."""
    x = as_float(x)
    root = x.abs().sqrt()
    zeta = 2 * x.abs() * root / 3
    far = torch.where(x > 0, fitted("airy_far", 1 / zeta) * (-zeta).exp(), _wave("airy", zeta)[0])
    return fitted("airy", x, elsewhere=torch.where(x.isinf(), math.nan, far / root.sqrt()))
