"""When to decompose and when to run the kernel, read from the measurements in `policy.csv`.

This module does not import Inductor, so that `decomps explain` can show the policy.
"""

import csv
import dataclasses
import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from metas import schemas
from metas.checks import Size

Choice = Literal["ours", "kernel", "inductor"]

FILE = Path(__file__).with_name("policy.csv")
MARGIN = 1.05
"""A kernel must be this much faster than what Inductor does, which can fuse with other ops."""
MOST_MEMORY = 1.25
_SIZE_FROM_DATA = 1 << 12


@dataclasses.dataclass(frozen=True)
class Row:
    """A training step of some ops, timed in the three ways that the backend can run them."""

    ops: tuple[str, ...]
    when: str
    """An argument and the values that it must have, as in `mode=0|1`; or nothing."""
    device: str
    dtype: str
    threads: int
    scales: bool
    """Whether ours can use more threads as well as the kernel can."""
    width: int
    size: int
    kernel_ms: float | None
    inductor_ms: float | None
    """None where stock Inductor calls the kernel."""
    ours_ms: float | None
    memory: float | None
    """The peak memory of ours, over eager's."""

    @property
    def choice(self) -> Choice:
        return self.choice_with(self.threads)

    def choice_with(self, threads: int) -> Choice:
        """Unless ours scales, the others are taken to gain in full from more threads."""
        kernel, inductor, ours = (
            ms or math.inf for ms in (self.kernel_ms, self.inductor_ms, self.ours_ms)
        )
        handicap = 1 if self.scales else max(1, threads / self.threads)
        is_faster = ours * handicap < min(kernel, inductor)
        if is_faster and (self.memory or 0) <= MOST_MEMORY:
            return "ours"
        return "inductor" if inductor <= kernel * MARGIN else "kernel"

    def applies(self, arguments: Mapping[str, Any]) -> bool:
        name, _, values = self.when.partition("=")
        value = arguments.get(name)
        return not name or (
            f"{value:g}" if isinstance(value, float) else str(value)
        ) in values.split("|")


def _parse(line: Mapping[str, str]) -> Row:
    values: dict[str, Any] = {name: line[name] for name in ("when", "device", "dtype")}
    values |= {name: int(line[name]) for name in ("threads", "width", "size")}
    figures = ("kernel_ms", "inductor_ms", "ours_ms", "memory")
    values |= {name: float(line[name]) if line[name] else None for name in figures}
    return Row(tuple(line["ops"].split()), scales=line["scales"] == "True", **values)


@functools.cache
def rows() -> tuple[Row, ...]:
    with FILE.open(newline="", encoding="utf-8") as file:
        return tuple(map(_parse, csv.DictReader(file)))


def rows_for(op: OpOverload) -> list[Row]:
    return [row for row in rows() if str(op.overloadpacket) in row.ops]


def _hint(size: Size) -> int:
    """What a symbolic size was when it was traced. Reading it adds no guard."""
    if isinstance(size, int):
        return size
    return _SIZE_FROM_DATA if size.node.hint is None else int(size.node.hint)


def width_and_size(op: OpOverload, inputs: Any, outputs: Any) -> tuple[int, int]:
    """The length of a row, or the number of channels; and the elements of the largest tensor."""
    tensors = [t for t in tree_leaves((inputs, outputs)) if isinstance(t, Tensor)]
    size = max(math.prod(map(_hint, t.shape)) for t in tensors)
    matrices = [t for t in tensors if t.is_floating_point() and t.ndim > 1]
    if not matrices:
        return 1, size
    if "grid_sampler" in op.name():
        return _hint(matrices[0].shape[1]), size
    leads_with_weights = op.name().endswith(("cdist_backward", "jagged_2d_mul_forward"))
    return _hint(matrices[leads_with_weights].shape[-1]), size


def nearest(candidates: list[Row], width: int, size: int) -> Row:
    def ratio(a: int, b: int) -> float:
        return abs(math.log(max(a, 1) / b))

    return min(candidates, key=lambda row: (ratio(width, row.width), ratio(size, row.size)))


def matching(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Row]:
    """The rows that were measured with this call's device, dtype and options."""
    tensors = (t for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor))
    first = next((t for t in tensors if t.is_floating_point()), None)
    if first is None:
        return []
    arguments, kind = schemas.bind(op, args, kwargs), (first.device.type, str(first.dtype))
    return [
        row
        for row in rows_for(op)
        if (row.device, f"torch.{row.dtype}") == kind and row.applies(arguments)
    ]


def choose(candidates: list[Row], width: int, size: int) -> Choice:
    return nearest(candidates, width, size).choice_with(torch.get_num_threads())
