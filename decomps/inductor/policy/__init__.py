"""When to decompose and when to run the kernel, by `default.csv` and by what `decomps tune` found.

This module does not import Inductor, so that `decomps explain` can show the policy.
"""

import csv
import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from decomps.inductor.policy import local
from decomps.inductor.policy.row import Choice, Row, ratio
from metas import schemas
from metas.checks import Size

FILE = Path(__file__).with_name("default.csv")
SCATTER = "aten.index_put"
"""The rows of this op decide every scatter that is not sorted."""
SHORT_ROW = 32
"""One thread adds such rows in no more time than it takes to sort them."""
_SIZE_FROM_DATA = 1 << 12
_MEASURED_AS = {"bfloat16": "float32"}
"""Our loops compute bfloat16 in float32, and the kernels are no faster in it."""


def _parse(line: Mapping[str, str]) -> Row:
    values: dict[str, Any] = {name: line[name] for name in ("when", "device", "dtype")}
    values |= {name: int(line[name]) for name in ("threads", "width", "size")}
    figures = ("kernel_ms", "inductor_ms", "ours_ms", "memory")
    values |= {name: float(line[name]) if line[name] else None for name in figures}
    return Row(tuple(line["ops"].split()), scales=line["scales"] == "True", **values)


def default_rows() -> list[Row]:
    with FILE.open(newline="", encoding="utf-8") as file:
        return [_parse(line) for line in csv.DictReader(file)]


@functools.cache
def rows() -> tuple[Row, ...]:
    return (*local.rows(), *default_rows())


def rows_for(op: OpOverload) -> list[Row]:
    return [row for row in rows() if str(op.overloadpacket) in row.ops]


def hint(size: Size) -> int:
    """What a symbolic size was when it was traced. Reading it adds no guard."""
    if isinstance(size, int):
        return size
    return _SIZE_FROM_DATA if size.node.hint is None else int(size.node.hint)


def width_and_size(op: OpOverload, inputs: Any, outputs: Any) -> tuple[int, int]:
    """The length of a row, or the number of channels; and the elements of the largest tensor."""
    tensors = [t for t in tree_leaves((inputs, outputs)) if isinstance(t, Tensor)]
    size = max(math.prod(map(hint, t.shape)) for t in tensors)
    matrices = [t for t in tensors if t.is_floating_point() and t.ndim > 1]
    if not matrices:
        return 1, size
    if "grid_sampler" in op.name():
        return hint(matrices[0].shape[1]), size
    leads_with_weights = op.name().endswith(("cdist_backward", "jagged_2d_mul_forward"))
    return hint(matrices[leads_with_weights].shape[-1]), size


def nearest(candidates: list[Row], width: int, size: int) -> Row:
    return min(candidates, key=lambda row: (ratio(width, row.width), ratio(size, row.size)))


def device_and_dtype(inputs: Any) -> tuple[str, str] | None:
    """Those of the first tensor of floats."""
    floats = (t for t in tree_leaves(inputs) if isinstance(t, Tensor) and t.is_floating_point())
    return next(((t.device.type, str(t.dtype).removeprefix("torch.")) for t in floats), None)


def _serves(row: Row, device: str, dtype: str) -> bool:
    if row.is_local:
        return (row.device, row.dtype, row.threads) == (device, dtype, torch.get_num_threads())
    return row.device == device and row.dtype in (dtype, _MEASURED_AS.get(dtype))


def matching(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Row]:
    """The rows that match this call's device, dtype and options."""
    if (kind := device_and_dtype((args, kwargs))) is None:
        return []
    arguments = schemas.bind(op, args, kwargs)
    return [row for row in rows_for(op) if _serves(row, *kind) and row.applies(arguments)]


def choose(candidates: list[Row], width: int, size: int) -> Choice:
    """A local row decides the calls that are near it, and the default rows all others."""
    near = [row for row in candidates if row.is_local and row.is_near(width, size)]
    if deciding := near or [row for row in candidates if not row.is_local]:
        return nearest(deciding, width, size).choice_with(torch.get_num_threads())
    return "inductor"


def serial_scatters() -> bool:
    """Whether one thread without atomic operations beats all threads with them, at every size."""
    threads = torch.get_num_threads()
    measured = [row for row in rows() if SCATTER in row.ops and row.device == "cpu"]
    tuned = [row for row in measured if row.is_local and row.threads == threads]
    deciding = tuned or [row for row in measured if not row.is_local]
    return {row.choice_with(threads) for row in deciding} == {"ours"}
