"""Write decomps/blocks/fits.json: `python -m tools.special.fit`.

The names follow the NIST Digital Library of Mathematical Functions (DLMF).
"""

import functools
import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

import mpmath as mp
import torch

from decomps.blocks import fits
from tools.special.chebyshev import Piece, fit

Function = Callable[[Any], Any]
Named = Iterator[tuple[str, list[Piece]]]
DIGITS = 50


def _split(function: Function, *ends: float, **options: Any) -> list[Piece]:
    return [Piece(start, end, function, **options) for start, end in itertools.pairwise(ends)]


def _of_root(function: Function) -> Function:
    return lambda square: function(mp.sqrt(square))


def _of_inverse(function: Function) -> Function:
    return lambda inverse: function(1 / inverse)


def _error_functions() -> Named:
    def erfcx(x: Any) -> Any:
        return mp.erfc(x) * mp.exp(x * x)

    def inverse_over_x(w: Any) -> Any:
        """erfinv(x) / x, where w = -log(1 - x^2)."""
        x = mp.sqrt(-mp.expm1(-w))
        target = -w - mp.log1p(x)
        return mp.findroot(lambda y: mp.log(mp.erfc(y)) - target, mp.sqrt(w) * 0.9) / x

    yield "erfcx", _split(erfcx, 0, 0.5, 2)
    yield "erfcx_far", _split(_of_inverse(lambda x: x * erfcx(x)), 0, 0.5)
    yield "erfinv", _split(inverse_over_x, 0, 1, 6.25)
    tail = _split(lambda s: inverse_over_x(s * s), 2.5, 5, 10.5)
    yield "erfinv_tail", [*tail, Piece(10.5, 27.5, tail[0].function, in_float32=False)]


def _gamma_functions() -> Named:
    def lgamma(x: Any) -> Any:
        return mp.log(abs(mp.gamma(x)))

    def stirling(x: Any) -> Any:
        return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)

    def digamma_far(x: Any) -> Any:
        return x * x * (mp.log(x) - 1 / (2 * x) - mp.digamma(x))

    around_zeros = [
        (-4.0625, -4.0234375, -4.0394),
        (-3.97265625, -3.921875, -3.9553),
        (-3.25, -3.078125, -3.1436),
        (-2.859375, -2.625, -2.7477),
        (-2.625, -2.25, -2.457),
        (1.5, 3, 2),
        (3, 8, 2),
    ]
    yield "lgamma", [Piece(start, end, lgamma, root) for start, end, root in around_zeros]
    yield "lgamma1p", _split(lambda x: lgamma(1 + x), -0.5, 0.5, root=0)
    yield "stirling", _split(_of_root(_of_inverse(stirling)), 0, 0.453125, scale=0.25)
    yield "log_sinc", _split(_of_root(lambda r: mp.log(mp.sincpi(r))), 0, 0.25, root=0)
    yield "cotangent", _split(_of_root(lambda r: (mp.pi * mp.cot(mp.pi * r) - 1 / r) / r), 0, 0.25)
    yield "digamma", _split(mp.digamma, 1, 1.75, 3, root=1.4616)
    yield "digamma_far", _split(_of_root(_of_inverse(digamma_far)), 0, 0.125, scale=4)


def _temme_series(orders: int, terms: int = 100) -> Iterator[list[Any]]:
    """The Taylor coefficients in eta of c_0, c_1, ... (DLMF 8.12.8 to 8.12.12)."""
    mu = [mp.mpf(0), mp.mpf(1)]  # from mu mu' = eta (1 + mu)
    for n in range(2, terms + 2):
        inner = sum(j * mu[j] * mu[n + 1 - j] for j in range(2, n))
        mu.append((mu[n - 1] - inner) / (n + 1))
    inverse = [mp.mpf(1)]  # of mu / eta
    for n in range(1, terms + 1):
        inverse.append(-sum(mu[j + 1] * inverse[n - j] for j in range(1, n + 1)))
    first = series = inverse[1:]
    for _ in range(orders):
        yield series
        series = [(n + 2) * series[n + 2] - series[1] * first[n] for n in range(len(series) - 2)]


def _incomplete_gamma() -> Named:
    yield "log1p_gap", _split(lambda mu: (mu - mp.log1p(mu)) / mu**2, -0.625, -0.25, 0.25, 1.25)
    for order, series in enumerate(_temme_series(12)):
        function = functools.partial(mp.polyval, series[::-1])
        yield f"temme{order}", _split(function, -0.875, 1, scale=20.0**order)


def _regular_part(kind: Function, weight: Function, pole: Any, order: int) -> list[Piece]:
    """B, where kind(x) = pole / x + x^order (A(x^2) log x + B(x^2))."""

    def rest(x: Any) -> Any:
        return (kind(x) - order * pole / x) / x**order - weight(x) * mp.log(x)

    return _split(_of_root(rest), 0, 1 if pole == 1 else 4, scale=0.25)


def _modified_bessel(n: int) -> Named:
    def scaled_i(x: Any) -> Any:
        return mp.besseli(n, x) * mp.exp(-x)

    def weight(x: Any) -> Any:
        return (2 * n - 1) * mp.besseli(n, x) / x**n

    def far_k(x: Any) -> Any:
        return mp.besselk(n, x) * mp.exp(x) * mp.sqrt(x)

    first = Piece(0, 0.5, scaled_i, root=0 if n else None)
    yield f"i{n}e", [first, *_split(scaled_i, 0.5, 2, 4, 8)]
    yield f"i{n}e_far", _split(_of_inverse(lambda x: scaled_i(x) * mp.sqrt(x)), 0, 0.125)
    yield f"k{n}_log", _split(_of_root(weight), 0, 1)
    yield f"k{n}_rest", _regular_part(functools.partial(mp.besselk, n), weight, 1, n)
    yield f"k{n}_far", _split(_of_inverse(far_k), 0, 0.25, 1)


def _waves(name: str, wave: Function, nearest: float) -> Named:
    """P and x Q in 1 / x^2, for a function `wave` that is (P + i Q) exp(i x)."""

    def envelope(x: Any) -> Any:
        return wave(x) * mp.expj(-x)

    parts = {"p": lambda x: envelope(x).real, "q": lambda x: x * envelope(x).imag}
    for letter, part in parts.items():
        yield f"{name}_{letter}", _split(_of_root(_of_inverse(part)), 0, nearest**-2, scale=0.5)


def _bessel(n: int) -> Named:
    j, y = functools.partial(mp.besselj, n), functools.partial(mp.bessely, n)

    def weight(x: Any) -> Any:
        return 2 / mp.pi * j(x) / x**n

    def wave(x: Any) -> Any:
        return mp.mpc(j(x), y(x)) * mp.sqrt(x)

    j_roots, y_roots = (
        [(None, 2.4048, 5.5201), (0, 3.8317, 3.8317)],
        [(3.9577,) * 2, (2.1971, 5.43)],
    )
    j_spans, y_spans = [(0, 1.5), (1.5, 3.5), (3.5, 5)], [(2, 3.5), (3.5, 5)]
    yield f"j{n}", [Piece(*span, j, root) for span, root in zip(j_spans, j_roots[n], strict=True)]
    yield f"y{n}", [Piece(*span, y, root) for span, root in zip(y_spans, y_roots[n], strict=True)]
    yield f"y{n}_log", _split(_of_root(weight), 0, 4, scale=0.25)
    yield f"y{n}_rest", _regular_part(y, weight, -2 / mp.pi, n)
    yield from _waves(f"hankel{n}", lambda x: wave(x) * mp.expjpi((2 * n + 1) / 4) / mp.sqrt(2), 5)


def _airy() -> Named:
    def x_of(zeta: Any) -> Any:
        return mp.cbrt(1.5 * zeta) ** 2

    def decaying(zeta: Any) -> Any:
        return mp.airyai(x_of(zeta)) * mp.exp(zeta) * mp.root(x_of(zeta), 4)

    def wave(zeta: Any) -> Any:
        x = x_of(zeta)
        return mp.mpc(mp.airyai(-x), -mp.airybi(-x)) * mp.root(x, 4) * mp.expjpi(0.25) / mp.sqrt(2)

    yield "airy", [Piece(-3, -1.5, mp.airyai, -2.3381), *_split(mp.airyai, -1.5, 0.25, 1, 2)]
    yield "airy_far", _split(_of_inverse(decaying), 0, 0.546875)
    yield from _waves("airy", wave, 3.4375)


def functions() -> Named:
    yield from itertools.chain(_error_functions(), _gamma_functions(), _incomplete_gamma(), _airy())
    for order in (0, 1):
        yield from itertools.chain(_modified_bessel(order), _bessel(order))


def records(name: str, pieces: list[Piece]) -> dict[str, list[dict[str, Any]]]:
    return {
        f"{name} float32": [fit(piece, torch.float32) for piece in pieces if piece.in_float32],
        f"{name} float64": [fit(piece, torch.float64) for piece in pieces],
    }


def main() -> None:
    with mp.workdps(DIGITS):
        found = {key: value for each in functions() for key, value in records(*each).items()}
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(found[key])}" for key in sorted(found))
    fits.FILE.write_text(f'{{"version": 1, "fits": {{\n{lines}\n}}}}\n', encoding="utf-8")


if __name__ == "__main__":
    main()
