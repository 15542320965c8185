"""The description of a method, as its JSON file holds it."""

import re
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import is_contiguous_or_false

from decomps.bundle.methods import Method, Port
from decomps.core.traits import dtype_name
from decomps.passes.legalize.assertions import checks

VERSION = 1
Description = dict[str, Any]
"""Has `program`, the name of the method's file; `inputs`; `outputs`; and `sizes`."""
_NUMBERS = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}


def without_folders(text: str) -> str:
    """A source line keeps its file's name, but not where that lies on this machine."""
    return re.sub(r"(\(| at )[^\s(\\/]*[\\/][^:\n]*?(?<=[\\/])(?=[^\\/:\n]+:\d)", r"\1", text)


def _entry(port: Port, value: Any) -> dict[str, Any]:
    if not isinstance(value, Tensor):
        value = torch.empty((), dtype=_NUMBERS.get(type(value)) or torch.tensor(value).dtype)
    shape: list[int | str] = [size if isinstance(size, int) else str(size) for size in value.shape]
    entry: dict[str, Any] = {key: text for key, text in port._asdict().items() if text}
    if value.is_complex():
        pair = {"dtype": dtype_name(value.dtype.to_real()), "shape": [*shape, 2], "complex": True}
        return entry | pair
    return entry | {"dtype": dtype_name(value.dtype), "shape": shape}


def _has_channels_last(value: Tensor) -> bool:
    is_image = value.ndim == 4 and not is_contiguous_or_false(value)
    return is_image and value.is_contiguous(memory_format=torch.channels_last)


def _bounds(size: Any, span: Any) -> dict[str, Any]:
    """A size that is `factor * symbol + offset` has those three as `linear`."""
    entry: dict[str, Any] = {
        "min": int(span.lower) if span.lower.is_Integer else None,
        "max": int(span.upper) if span.upper.is_Integer else None,
    }
    offset, term = size.as_coeff_Add()
    factor, symbol = term.as_coeff_Mul()
    is_derived = symbol.is_Symbol and symbol != size and factor.is_Integer and offset.is_Integer
    return entry | ({"linear": [str(symbol), int(factor), int(offset)]} if is_derived else {})


def describe(method: Method, file: str, returns_updates: bool) -> Description:
    inputs = list(map(_entry, method.inputs, method.input_values()))
    for position in method.updates.values():
        inputs[position]["updated"] = True
    for entry, value in zip(inputs, method.input_values(), strict=True):
        if isinstance(value, Tensor) and _has_channels_last(value):
            entry["channels_last"] = True
    outputs = map(_entry, method.outputs, method.output_values())
    sizes = {
        str(size): _bounds(size, span) for size, span in method.program.range_constraints.items()
    }
    return {
        "program": file,
        "inputs": inputs,
        "outputs": [each for each in outputs if returns_updates or each["role"] != "update"],
        "sizes": sizes,
        "checks": {str(n): without_folders(text) for n, text in checks(method.program).items()},
    }
