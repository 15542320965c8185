"""What a run of a model produces, under names that users know, and how two runs differ."""

import cmath
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from decomps.verify import comparison

# Relative to a tensor's largest value, and, for gradients, to the largest of all gradients: one
# that is zero in theory holds nothing but rounding errors.
TOLERANCES = {
    torch.float64: (1e-7, 1e-10),
    torch.float32: (1e-3, 1e-5),
    torch.float16: (2e-2, 2e-3),
    torch.bfloat16: (4e-2, 1e-2),
}


@dataclasses.dataclass
class Results:
    values: dict[str, Any]
    gradients: dict[str, Tensor | None]


def named_leaves(value: Any, name: str, seen: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The tensors and numbers within containers and plain objects."""
    if isinstance(value, Tensor | int | float | complex):
        yield name, value
    elif id(value) not in seen and not isinstance(value, nn.Module | type):
        if isinstance(value, Mapping):
            parts = {f"[{key!r}]": part for key, part in value.items()}
        elif isinstance(value, list | tuple):
            parts = {f"[{i}]": part for i, part in enumerate(value)}
        elif dataclasses.is_dataclass(value):
            parts = {f".{f.name}": getattr(value, f.name) for f in dataclasses.fields(value)}
        else:
            parts = {f".{key}": part for key, part in getattr(value, "__dict__", {}).items()}
        for suffix, part in parts.items():
            yield from named_leaves(part, name + suffix, (*seen, id(value)))


def autograd_leaves(roots: list[Tensor]) -> list[Tensor]:
    """Every tensor that `backward` would give a gradient."""
    pending: list[Any] = [torch.autograd.graph.get_gradient_edge(root).node for root in roots]
    seen, leaves = set(pending), []
    while pending:
        node = pending.pop()
        if hasattr(node, "variable"):
            leaves.append(node.variable)
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen:
                seen.add(earlier)
                pending.append(earlier)
    return leaves


def differences(got: Results, want: Results, precision: torch.dtype) -> dict[str, str]:
    relative, shared = TOLERANCES[precision]
    sizes = (comparison.largest(g) for g in want.gradients.values() if g is not None)
    noise = shared * max(sizes, default=0.0)
    found = {n: _difference(got.values.get(n), v, relative, 0) for n, v in want.values.items()}
    for name, gradient in want.gradients.items():
        if gradient is not None:
            problem = _difference(got.gradients.get(name), gradient, relative, noise)
            found[f"gradient of {name}"] = problem
    return {name: problem for name, problem in found.items() if problem}


def _difference(got: Any, want: Any, relative: float, noise: float) -> str | None:
    if got is None:
        return "missing"
    if not (isinstance(want, Tensor) and isinstance(got, Tensor)):
        same = got == want or (
            isinstance(want, float) and cmath.isclose(got, want, rel_tol=relative)
        )
        return None if same else f"{got!r}, where eager gives {want!r}"
    layout = comparison.layout_difference(got, want, strides=False)
    return layout or comparison.difference_beyond(
        got, want, relative * comparison.largest(want) + noise
    )
