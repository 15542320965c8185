"""Other ways to round an op, each as right as eager's. How far they differ is eager's error."""

import contextlib
import dataclasses
import random
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from decomps.core.options import is_collective
from decomps.verify.calls import Call, exact_copy, is_inexact, is_plain, storage_of
from metas.checks import HALVES

_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclasses.dataclass(frozen=True)
class Rounding:
    is_exact: bool = False
    """Each op computes in float64, and rounds once."""
    jitter: int | None = None
    """A seed for the last bit of each op's operands."""
    may_jump: bool = False
    """Ties and round numbers move too, so a result can jump, as those of `max` and `floor` do."""

    def run(self, call: Call, kernel: Callable[[Call], Any]) -> Any:
        op: Any = call.op
        tensors = call.tensors
        if self == EAGER or op.is_view or is_collective(op) or not all(map(is_plain, tensors)):
            return kernel(call)
        if op._schema.is_mutable or call.draws:
            return kernel(call if self.is_exact else _with_jitter(call, self))
        if any(map(is_inexact, tensors)):
            return self._run_on_floats(call, kernel)
        result = kernel(call)
        if isinstance(result, Tensor) and is_inexact(result):  # as sin of integers, or a window
            with contextlib.suppress(RuntimeError, IndexError):
                return result.copy_(self._run_on_floats(_as_floats(call, result.dtype), kernel))
        return result

    def _run_on_floats(self, call: Call, kernel: Callable[[Call], Any]) -> Any:
        if not self.is_exact:
            return kernel(_with_jitter(call, self))
        dtypes = [call.kwargs.get("dtype"), *(t.dtype for t in call.tensors)]
        is_narrow = any(dtype in (*HALVES, torch.float32, torch.complex64) for dtype in dtypes)
        return _rounded_once(call, kernel) if is_narrow else kernel(call)


EAGER = Rounding()
PROBES = (Rounding(is_exact=True), *(Rounding(False, seed, seed >= 6) for seed in range(9)))


def _as_floats(call: Call, dtype: torch.dtype) -> Call:
    call = call.with_tensors([t.to(dtype) for t in call.tensors])
    arguments = call.op._schema.arguments  # type: ignore[attr-defined]
    takes_dtype = any(a.name == "dtype" and a.kwarg_only for a in arguments)
    return Call(call.op, call.args, call.kwargs | {"dtype": dtype}) if takes_dtype else call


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


def _with_jitter(call: Call, rounding: Rounding) -> Call:
    def jittered(name: str, value: Any) -> Any:
        if name in written or name.startswith("running_"):  # batch norm mutates those undeclared
            return value
        return tree_map_only(Tensor, lambda t: _jittered(t, rounding), value)

    schema = call.op._schema.arguments  # type: ignore[attr-defined]
    written = {a.name for a in schema if a.is_write}
    args = tuple(jittered(a.name, value) for a, value in zip(schema, call.args, strict=False))
    return Call(call.op, args, {name: jittered(name, v) for name, v in call.kwargs.items()})


def _jittered(tensor: Tensor, rounding: Rounding) -> Tensor:
    """Without `may_jump`, the last bit is a hash of the others, so ties and symmetries survive."""
    if not is_inexact(tensor) or (size := tensor.dtype.to_real().itemsize) not in _BITS:
        return tensor
    copy = exact_copy(tensor)
    values = storage_of(copy).view(tensor.dtype.to_real())
    bits, rng = values.view(_BITS[size]), random.Random(rounding.jitter)
    moves = values.isfinite() & (values != 0)
    if rounding.may_jump:
        noise = torch.Generator().manual_seed(rng.getrandbits(32) + len(bits))
        flips = torch.randint(2, bits.shape, generator=noise, dtype=bits.dtype).to(bits.device)
    else:
        moves &= (values.abs() > 4096) | ((8 * values).frac() != 0)
        upper = (bits & torch.iinfo(bits.dtype).max) >> 1
        flips = (upper * (rng.getrandbits(8 * size - 1) | 1) < 0) ^ bits
    bits ^= flips & moves
    return copy
