"""The description of a method, as its JSON file holds it."""

from typing import Any

import torch
from torch import Tensor
from torch._prims_common import is_contiguous_or_false

from decomps.bundle.methods import Method, Port
from decomps.core.traits import dtype_name

VERSION = 1
Description = dict[str, Any]
"""Has `program`, the name of the method's file; `inputs`; `outputs`; and `sizes`."""
_NUMBERS = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}


def _entry(port: Port, value: Any) -> dict[str, Any]:
    if not isinstance(value, Tensor):
        value = torch.empty((), dtype=_NUMBERS.get(type(value)) or torch.tensor(value).dtype)
    shape: list[int | str] = [size if isinstance(size, int) else str(size) for size in value.shape]
    entry = {"name": port.name, "role": port.role, **({"of": port.of} if port.of else {})}
    if value.is_complex():
        pair = {"dtype": dtype_name(value.dtype.to_real()), "shape": [*shape, 2], "complex": True}
        return entry | pair
    return entry | {"dtype": dtype_name(value.dtype), "shape": shape}


def _has_channels_last(value: Tensor) -> bool:
    is_image = value.ndim == 4 and not is_contiguous_or_false(value)
    return is_image and value.is_contiguous(memory_format=torch.channels_last)


def describe(method: Method, file: str, returns_updates: bool) -> Description:
    inputs = list(map(_entry, method.inputs, method.input_values()))
    for position in method.updates.values():
        inputs[position]["updated"] = True
    for entry, value in zip(inputs, method.input_values(), strict=True):
        if isinstance(value, Tensor) and _has_channels_last(value):
            entry["channels_last"] = True
    outputs = map(_entry, method.outputs, method.output_values())
    sizes = {
        str(symbol): {
            "min": int(span.lower) if span.lower.is_Integer else None,
            "max": int(span.upper) if span.upper.is_Integer else None,
        }
        for symbol, span in method.program.range_constraints.items()
    }
    return {
        "program": file,
        "inputs": inputs,
        "outputs": [each for each in outputs if returns_updates or each["role"] != "update"],
        "sizes": sizes,
    }
