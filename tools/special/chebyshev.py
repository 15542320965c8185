"""A polynomial of the lowest degree that a dtype needs, by Chebyshev interpolation."""

import dataclasses
from collections.abc import Callable
from typing import Any

import mpmath as mp
import torch

_NODES = 64


@dataclasses.dataclass(frozen=True)
class Piece:
    start: float
    end: float
    function: Callable[[Any], Any]
    root: float | None = None
    """An estimate of a zero to divide out, which keeps the relative error small around it."""
    scale: float | None = None
    """What the error is relative to, if not to the smallest value."""
    in_float32: bool = True


def _in_two_parts(value: Any, dtype: torch.dtype) -> list[float]:
    first = _rounded(value, dtype)
    return [first, _rounded(value - first, dtype)]


def _rounded(value: Any, dtype: torch.dtype) -> float:
    return torch.tensor(float(value), dtype=dtype).item()


def _powers(series: list[Any], offset: Any, slope: Any) -> list[Any]:
    """The sum of series[k] T_k(offset + slope t), in powers of t."""
    total = [mp.mpf(0)] * len(series)
    current, following = [mp.mpf(1)], [offset, slope]
    for weight in series:
        for power, coefficient in enumerate(current):
            total[power] += weight * coefficient
        columns = zip([*following, 0], [0, *following], [*current, 0, 0], strict=True)
        current, following = following, [2 * (offset * a + slope * b) - c for a, b, c in columns]
    return total


def fit(piece: Piece, dtype: torch.dtype) -> dict[str, Any]:
    """The record that `decomps.blocks.fits` evaluates."""
    middle, radius = (mp.mpf(piece.end) + piece.start) / 2, (mp.mpf(piece.end) - piece.start) / 2
    angles = [mp.pi * (i + 0.5) / _NODES for i in range(_NODES)]
    nodes = [middle + radius * mp.cos(angle) for angle in angles]
    values = [piece.function(x) for x in nodes]
    centre = 0.0 if piece.start == 0 else _rounded(middle, dtype)
    record: dict[str, Any] = {"from": piece.start, "to": piece.end, "centre": centre}
    if (root := piece.root) is not None:
        if root != int(root):
            root = mp.findroot(piece.function, (root - 1e-4, root + 1e-4))
        values = [value / (x - root) for value, x in zip(values, nodes, strict=True)]
        record["root"] = _in_two_parts(root, dtype)
    series = [
        mp.fdot(values, (mp.cos(k * angle) for angle in angles)) * (2 if k else 1) / _NODES
        for k in range(_NODES)
    ]
    allowed = torch.finfo(dtype).eps / 10 * (piece.scale or min(map(abs, values)))
    terms = next((n for n in range(1, _NODES - 8) if sum(map(abs, series[n:])) < allowed), None)
    if terms is None:
        raise ValueError(f"[{piece.start}, {piece.end}] needs too high a degree; split it")
    constant, *others = _powers(series[:terms], (centre - middle) / radius, 1 / radius)
    others = [_rounded(coefficient, dtype) for coefficient in others]
    return record | {"coefficients": [*_in_two_parts(constant, dtype), *others]}
