"""Piecewise polynomials, with the coefficients that `python -m tools.special.fit` computes."""

import functools
import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

FILE = Path(__file__).with_name("fits.json")


@functools.cache
def _fits() -> dict[str, list[dict[str, Any]]]:
    return json.loads(FILE.read_text(encoding="utf-8"))["fits"]


def _evaluate(piece: dict[str, Any], x: Tensor) -> Tensor:
    x = x.clamp(piece["from"], piece["to"])
    t = x - piece["centre"] if piece["centre"] else x
    # The constant term and the root come in two parts; the second corrects the first's rounding.
    constant, *lower, highest = piece["coefficients"]
    total = highest
    for coefficient in reversed(lower):
        total = t * total + coefficient
    total = total + constant if lower else torch.full_like(x, constant)
    if "root" not in piece:
        return total
    for part in filter(None, piece["root"]):
        x = x - part
    return total * x


def fitted(name: str, x: Tensor, elsewhere: Tensor | None = None) -> Tensor:
    """The function `name` of tools/special/fit.py, in float32 or float64.

    Outside its pieces the result is `elsewhere`; without that, the value at the nearest end.
    """
    pieces = _fits()[f"{name} {str(x.dtype).removeprefix('torch.')}"]
    result = _evaluate(pieces[0], x) if elsewhere is None else elsewhere
    for piece in pieces[elsewhere is None :]:
        is_inside = x >= piece["from"]
        if elsewhere is not None:
            is_inside = is_inside & (x <= piece["to"])
        result = torch.where(is_inside, _evaluate(piece, x), result)
    return result
