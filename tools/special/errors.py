"""The errors of the special functions, beside eager's: `python -m tools.special.errors`."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import click
import mpmath as mp
import torch
from torch import Tensor, special

import decomps
from decomps.testing.modes import Lowered

Draw = Callable[[int, torch.finfo], Sequence[Tensor]]
DTYPES = (torch.float32, torch.float64)


def _uniform(count: int, low: float, high: float) -> Tensor:
    return low + (high - low) * torch.rand(count, dtype=torch.float64)


def _by_size(count: int, low: float, high: float) -> Tensor:
    return _uniform(count, math.log(low), math.log(high)).exp()


def _spans(*ends: float) -> dict[str, Draw]:
    def draw(low: float, high: float, count: int, _: torch.finfo) -> list[Tensor]:
        return [_uniform(count, low, high)]

    pairs = itertools.pairwise(ends)
    return {f"{low:g} to {high:g}": functools.partial(draw, low, high) for low, high in pairs}


_TINY: dict[str, Draw] = {"tiny": lambda n, limits: [_by_size(n, limits.tiny / 64, 0.01)]}
_HUGE: dict[str, Draw] = {"huge": lambda n, limits: [_by_size(n, 100, limits.max / 1e3)]}
_NEAR_ONE: dict[str, Draw] = {"near 1": lambda n, limits: [1 - _by_size(n, limits.eps, 0.1)]}
_POLES: dict[str, Draw] = {
    "near poles": lambda n, limits: [
        _uniform(n, -30, 0).round() + _by_size(n, 32 * limits.eps, 0.1) * _uniform(n, -1, 1).sign()
    ]
}


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    op: Callable[..., Tensor]
    exact: Callable[..., Any]
    regions: dict[str, Draw]
    envelope: Callable[..., Any] | None = None
    """For a function that oscillates: the size of its waves, which the ulp is then taken of."""


def _erfcx(x: Any) -> Any:
    return mp.erfc(x) * mp.exp(x * x) if x < 1e9 else (1 - 1 / (2 * x * x)) / (x * mp.sqrt(mp.pi))


def _ndtri(p: Any) -> Any:
    start = float(special.ndtri(torch.tensor(float(p), dtype=torch.float64)))
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), (start, start + 1e-9))


def _log_ndtr(x: Any) -> Any:
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def _zeta(s: Any, q: Any) -> Any:
    """The error of mpmath is absolute, so a small result needs more digits."""
    with mp.extraprec(min(1200, int(s * mp.log(abs(q) + 1, 2)))):
        return mp.zeta(s, q)


def _polygamma(n: int) -> Function:
    def exact(x: Any) -> Any:
        return (-1) ** (n + 1) * mp.factorial(n) * _zeta(n + 1, x)

    regions = _spans(-30, 0, 2, 20) | _POLES
    regions["wide"] = lambda count, _: [_by_size(count, 1e-3, 1e4)]
    return Function(f"polygamma({n})", functools.partial(torch.polygamma, n), exact, regions)


def _incomplete_gamma(is_upper: bool, a: Any, x: Any) -> Any:
    """By the series of positive terms, with enough digits for its complement."""
    decay = x - a - a * mp.log(x / a)
    if decay > 800:
        return mp.mpf(is_upper == (x < a))
    with mp.extraprec(100 + int(2 * decay)):
        series = mp.hyp1f1(1, a + 1, x, maxterms=10**6)
        lower = mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * series
        return 1 - lower if is_upper else lower


def _around(low: float, high: float, count: int, _: torch.finfo) -> list[Tensor]:
    a = _by_size(count, low, high)
    return [a, a * (_uniform(count, -4, 4) / (a + 8).sqrt()).exp()]


_GAMMA_REGIONS: dict[str, Draw] = {
    "small a": lambda n, _: [_by_size(n, 1e-6, 1), _by_size(n, 1e-6, 50)],
    "a and x to 3": lambda n, _: [_uniform(n, 0, 3), _uniform(n, 0, 3)],
    "a and x to 60": lambda n, _: [_uniform(n, 0, 60), _uniform(n, 0, 60)],
    "x near a to 30": functools.partial(_around, 1, 30),
    "x near a to 1e4": functools.partial(_around, 30, 1e4),
    "tails": lambda n, _: [_by_size(n, 0.1, 500), _by_size(n, 1e-3, 1e3)],
}
_ZETA_REGIONS: dict[str, Draw] = {
    "s near 1": lambda n, _: [1 + _by_size(n, 1e-6, 1), _by_size(n, 1e-3, 1e3)],
    "moderate": lambda n, _: [_uniform(n, 1, 12), _uniform(n, 0, 20)],
    "large s": lambda n, _: [_uniform(n, 12, 100), _by_size(n, 0.5, 8)],
    "large q": lambda n, _: [_uniform(n, 1, 4), _by_size(n, 20, 1e9)],
    "negative q": lambda n, _: [_uniform(n, 2, 9).round(), _uniform(n, -20, 0)],
}


def _gamma_and_error_functions() -> Iterator[Function]:
    whole_line = _spans(-1e4, -40, -6, -2, 0, 0.5, 1.5, 3, 8, 100) | _TINY | _HUGE | _POLES
    yield Function("lgamma", torch.lgamma, lambda x: mp.loggamma(x).real, whole_line)
    yield Function("digamma", torch.digamma, mp.digamma, whole_line)
    yield from map(_polygamma, (1, 2, 5))
    yield Function("zeta", special.zeta, _zeta, _ZETA_REGIONS)
    for is_upper, op in enumerate((torch.igamma, torch.igammac)):
        exact = functools.partial(_incomplete_gamma, bool(is_upper))
        yield Function(op.__name__, op, exact, _GAMMA_REGIONS)
    both_sides = _spans(-27, -9, -1, 0, 0.5, 2, 10, 28) | _TINY
    yield Function("erfc", torch.erfc, mp.erfc, both_sides)
    yield Function("erfcx", special.erfcx, _erfcx, both_sides | _HUGE)
    yield Function("erfinv", torch.erfinv, mp.erfinv, _spans(-1, 0, 0.5, 1) | _TINY | _NEAR_ONE)
    yield Function("ndtri", special.ndtri, _ndtri, _spans(0, 0.25, 0.75, 1) | _TINY | _NEAR_ONE)
    yield Function("log_ndtr", special.log_ndtr, _log_ndtr, _spans(-1e4, -30, -1, 0, 1, 12, 37))


def _scaled(bessel: Callable[..., Any], n: int, sign: int, x: Any) -> Any:
    return bessel(n, x) * mp.exp(sign * abs(x))


def _bessel_functions() -> Iterator[Function]:
    def waves(x: Any) -> Any:
        return 0 if abs(x) < 0.5 else mp.sqrt(2 / mp.pi / max(abs(x), 1))

    positive = _spans(0, 1, 2, 5, 8, 80, 700) | _TINY
    for n in (0, 1):
        for name, bessel, sign, regions in [
            (f"i{n}", mp.besseli, 0, positive | _spans(-20, 0)),
            (f"i{n}e", mp.besseli, -1, positive | _spans(-20, 0) | _HUGE),
            (f"modified_bessel_k{n}", mp.besselk, 0, positive),
            (f"scaled_modified_bessel_k{n}", mp.besselk, 1, positive | _HUGE),
            (f"bessel_j{n}", mp.besselj, 0, positive | _spans(-20, 0) | _HUGE),
            (f"bessel_y{n}", mp.bessely, 0, positive | _HUGE),
        ]:
            exact = functools.partial(_scaled, bessel, n, sign)
            envelope = waves if name.startswith("bessel") else None
            yield Function(name, getattr(special, name), exact, regions, envelope)
    sinc = special.spherical_bessel_j0
    yield Function("spherical_bessel_j0", sinc, mp.sinc, _spans(-20, 0, 1, 100) | _TINY | _HUGE)
    regions = _spans(-1000, -30, -3, 0, 2, 8, 25, 100)
    yield Function("airy_ai", special.airy_ai, mp.airyai, regions, lambda x: 0.3 * (x < -1))


def _with_degree(low: float, high: float, most: int, count: int, _: torch.finfo) -> list[Tensor]:
    return [_uniform(count, low, high), _uniform(count, 0, most).round()]


def _hermite(scale: int, n: int, x: Any) -> Any:
    factor = mp.sqrt(mp.mpf(scale) / 2)
    return mp.hermite(n, x * factor) * factor**n


def _polynomials() -> Iterator[Function]:
    def third_kind(sign: int, n: int, x: Any) -> Any:
        return mp.chebyu(n, x) + sign * (mp.chebyu(n - 1, x) if n else 0)

    def hermite_waves(scale: int, x: float, n: float) -> Any:
        return mp.sqrt(scale**n * mp.factorial(n) / (n + 1)) * mp.exp(scale * x * x / 4) / 2

    def function(name: str, exact: Callable[..., Any], *ends: float, waves: Any = None) -> Function:
        regions: dict[str, Draw] = {
            f"{low:g} to {high:g}, to degree {most}": functools.partial(
                _with_degree, low, high, most
            )
            for low, high in zip(ends[::2], ends[1::2], strict=True)
            for most in (8, 25)
        }
        op = getattr(special, name)
        return Function(name, op, lambda x, n: exact(int(n), x), regions, waves or (lambda x, n: 1))

    kinds = {"t": mp.chebyt, "u": mp.chebyu}
    kinds |= {"v": functools.partial(third_kind, -1), "w": functools.partial(third_kind, 1)}
    for kind, exact in kinds.items():
        yield function(f"chebyshev_polynomial_{kind}", exact, -1, 1, 1, 3)
        name = f"shifted_chebyshev_polynomial_{kind}"
        yield function(name, lambda n, x, exact=exact: exact(n, 2 * x - 1), 0, 1, -1, 0)
    yield function("legendre_polynomial_p", mp.legendre, -1, 1, 1, 3)
    yield function("laguerre_polynomial_l", lambda n, x: mp.laguerre(n, 0, x), -3, 0, 0, 10)
    for scale, name in [(2, "hermite_polynomial_h"), (1, "hermite_polynomial_he")]:
        waves = functools.partial(hermite_waves, scale)
        yield function(name, functools.partial(_hermite, scale), -3, 3, waves=waves)


FUNCTIONS = [*_gamma_and_error_functions(), *_bessel_functions(), *_polynomials()]


class Errors(NamedTuple):
    """The largest errors in a region, in ulp."""

    ours: float
    eager: float

    @property
    def is_allowed(self) -> bool:
        return self.ours <= 4 * max(self.eager, 1)


def _ulps(got: float, exact: Any, envelope: Any, limits: torch.finfo) -> float:
    if not math.isfinite(got):
        return 0 if abs(exact) > limits.max and got * exact > 0 else math.inf
    size = max(abs(exact), envelope, limits.tiny)
    return float(abs(got - exact) / mp.ldexp(limits.eps, mp.frexp(size)[1] - 1))


def measure(function: Function, dtype: torch.dtype, count: int) -> dict[str, Errors]:
    """A wrong infinity or NaN is an infinite error for an entry, but is ignored for eager."""
    table, limits, found = decomps.table(), torch.finfo(dtype), {}
    torch.manual_seed(0)
    for region, draw in function.regions.items():
        arguments = torch.stack([*draw(count, limits)]).to(dtype)
        if len(arguments) == 1:  # the poles have a test of their own
            arguments = arguments[:, (arguments[0] > 0) | (arguments[0] % 1 != 0)]
        with Lowered(table):
            ours = function.op(*arguments)
        results = zip(ours.tolist(), function.op(*arguments).tolist(), strict=True)
        errors = []
        with mp.workdps(40):
            for point, pair in zip(arguments.T.tolist(), results, strict=True):
                exact = function.exact(*map(mp.mpf, point))
                envelope = function.envelope(*point) if function.envelope else 0
                errors.append([_ulps(got, exact, envelope, limits) for got in pair])
        eager = max(error if error < math.inf else 0 for _, error in errors)
        found[region] = Errors(max(error for error, _ in errors), eager)
    return found


def _figure(error: float) -> str:
    return f"{error:.1f}" if error < 10 else f"{error:.0f}" if error < 1e4 else f"{error:.0e}"


@click.command()
@click.option("--count", default=400, help="Random points in each region.")
@click.option("--only", default="", help="Functions whose name contains this.")
@click.option("--regions", "each_region", is_flag=True, help="Print every region.")
def main(count: int, only: str, each_region: bool) -> None:
    """Print the largest errors as a Markdown table, then the regions that miss the bound."""
    click.echo("| Function | float32 | eager | float64 | eager |\n|---|---|---|---|---|")
    notes = []
    for function in (f for f in FUNCTIONS if only in f.name):
        cells = []
        for dtype in DTYPES:
            found = measure(function, dtype, count)
            cells += [_figure(max(column)) for column in zip(*found.values(), strict=True)]
            notes += [
                f"{function.name}, {dtype}, {region}: {_figure(e.ours)}, eager {_figure(e.eager)}"
                for region, e in found.items()
                if each_region or not e.is_allowed
            ]
        click.echo(f"| `{function.name}` | {' | '.join(cells)} |")
    click.echo("\n".join(notes))


if __name__ == "__main__":
    main()
