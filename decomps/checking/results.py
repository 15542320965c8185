"""What a run of a model produces, under names that users know."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn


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
