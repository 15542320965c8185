"""Other ways to round an op, each as right as eager's. How far they differ is eager's error."""

import contextlib
import dataclasses
import random
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from decomps.core.target import is_collective
from decomps.verify.calls import Call, exact_copy, is_inexact, is_plain, is_random, storage_of

_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclasses.dataclass(frozen=True)
class Rounding:
    is_exact: bool = False
    """Each op computes in float64, and rounds once."""
    jitter: int | None = None
    """A seed for the last bit of each op's operands."""

    def run(self, call: Call, kernel: Callable[[Call], Any]) -> Any:
        op: Any = call.op
        tensors = call.tensors
        if self == EAGER or op.is_view or is_collective(op) or not all(map(is_plain, tensors)):
            return kernel(call)
        if self.jitter is not None:
            return kernel(_with_jitter(call, self.jitter))
        is_narrow = any(is_inexact(t) and t.dtype.to_real() != torch.float64 for t in tensors)
        if not is_narrow or op._schema.is_mutable or is_random(op):
            return kernel(call)
        return _rounded_once(call, kernel)


EAGER = Rounding()
PROBES = (Rounding(is_exact=True), *(Rounding(jitter=seed) for seed in range(8)))


def _rounded_once(call: Call, kernel: Callable[[Call], Any]) -> Any:
    wide = None
    for dtype in (torch.float64, torch.float32):
        with contextlib.suppress(RuntimeError):  # the kernel may lack that dtype
            wide = wide if wide is not None else kernel(call.widened(dtype))
    result = kernel(call)
    for own, better in zip(tree_leaves(result), tree_leaves(wide), strict=False):
        is_match = isinstance(own, Tensor) and isinstance(better, Tensor) and is_plain(own)
        if is_match and own.shape == better.shape and all(own is not t for t in call.tensors):
            own.copy_(better)
    return result


def _with_jitter(call: Call, seed: int) -> Call:
    def jittered(name: str, value: Any) -> Any:
        if name in written or name.startswith("running_"):  # batch norm writes to those unannounced
            return value
        return tree_map_only(Tensor, lambda t: _jittered(t, seed), value)

    schema = call.op._schema.arguments  # type: ignore[attr-defined]
    written = {a.name for a in schema if a.is_write}
    args = tuple(jittered(a.name, value) for a, value in zip(schema, call.args, strict=False))
    return Call(call.op, args, {name: jittered(name, v) for name, v in call.kwargs.items()})


def _jittered(tensor: Tensor, seed: int) -> Tensor:
    """The last bit becomes a hash of the others, so ties, signs and symmetries survive.

    A number of few digits, such as 2 or 0.5, is meant exactly, and stays.
    """
    if not is_inexact(tensor) or tensor.dtype.to_real().itemsize not in _BITS:
        return tensor
    copy, real = exact_copy(tensor), tensor.dtype.to_real()
    bits = storage_of(copy).view(_BITS[real.itemsize])
    width, digits = (
        torch.finfo(real).bits,
        round(-torch.tensor(torch.finfo(real).eps).log2().item()),
    )
    factor = random.Random(seed).getrandbits(width - 1) | 1
    upper = (bits & torch.iinfo(bits.dtype).max) >> 1
    is_long = (bits & ((1 << (digits + 3) // 2) - 1)) != 0
    bits ^= (((upper * factor) < 0).to(bits.dtype) ^ bits) & is_long
    return copy
