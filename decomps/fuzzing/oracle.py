"""What a program must give, element by element.

A backend may round otherwise than eager. So the program runs again with noise in the last bits of
each op that rounds, and the spread of those runs widens the tolerance. An element that jumps, as
after `floor` or `argmax`, is thus not judged.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from decomps.core.tensors import tensors_in
from decomps.fuzzing.program import Program, Values
from decomps.verify.comparison import coarsest, identical

aten = torch.ops.aten
_EXACT = """abs neg sign floor ceil round trunc relu clamp clamp_min clamp_max hardtanh maximum
    minimum fmax nan_to_num where masked_fill eq ne lt le gt ge isnan isinf logical_not logical_or
    any all amax amin max min argmax argmin sort topk median kthvalue cummax cummin count_nonzero
    max_pool2d_with_indices adaptive_max_pool2d upsample_nearest1d upsample_nearest2d
    upsample_nearest3d clone _unsafe_view cat stack flip roll repeat tril triu constant_pad_nd
    reflection_pad1d replication_pad2d slice_scatter select_scatter gather index index_select take
    embedding scatter index_fill index_copy arange scalar_tensor _local_scalar_dense"""
_OPS_THAT_DO_NOT_ROUND = frozenset(_EXACT.split())
_LINEAR_RESIZES = ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")
SMALLEST_SCALE = 0.05
"""An output below this is judged by its absolute error."""
_SPREADS = 8
"""A result may be off by this many times the spread of the noisy runs."""


class Undefined(Exception):
    """Eager's result is one of many that are allowed, as for NaN cast to an integer."""


def _require_defined(op: Any, args: Sequence[Any], result: Any) -> None:
    if op._opname in ("remainder", "fmod") and result.is_floating_point():
        # Eager's vectorised kernel gives NaN where the quotient overflows.
        operands = torch.broadcast_tensors(*(torch.as_tensor(each) for each in args))
        if (result.isnan() & operands[0].isfinite() & (operands[1].abs() > 0)).any():
            raise Undefined
        # A runtime may hold a 16-bit dividend in float32, which changes the whole result.
        spacing = operands[0].abs().nan_to_num(0, 0) * torch.finfo(result.dtype).eps
        if result.itemsize == 2 and ((spacing > operands[1].abs()) & (operands[1] != 0)).any():
            raise Undefined
    if op is not aten._to_copy.default or not args[0].is_floating_point():
        return
    _require_no_overflow(result, args[0])
    if not result.is_floating_point() and result.dtype != torch.bool:
        limits, values = torch.iinfo(result.dtype), args[0].double()
        if not ((values > limits.min - 1.0) & (values < limits.max + 1.0)).all():
            raise Undefined


def _require_no_overflow(own: Tensor, wide: Tensor) -> None:
    """A runtime may hold a float16 in float32 from one op to the next, where it stays finite."""
    is_narrower = own.dtype == torch.float16 != wide.dtype and own.shape == wide.shape
    if is_narrower and (own.isinf() & wide.isfinite()).any():
        raise Undefined


class _Noise(TorchDispatchMode):
    """Moves the operands and results of each op that rounds. `sign` mirrors all the moves.

    With a `sign` of 0, each op computes in float64 instead; with seed 0, it flushes subnormals.
    """

    def __init__(self, seed: int, sign: int) -> None:
        super().__init__()
        self.generator, self.sign = torch.Generator().manual_seed(seed), sign
        self.keeps_subnormals = bool(seed or sign)

    def _moved(self, tensor: Tensor, steps: int = 1) -> Tensor:
        if tensor.dtype in (torch.int32, torch.int64):  # a float32 holds 24 bits of it
            return tensor + self.sign * (tensor >> 21) * (tensor.abs() > 1 << 24)
        if not tensor.is_floating_point():
            return tensor
        step = steps * torch.finfo(tensor.dtype).eps * {2: 1, 4: 4, 8: 1024}[tensor.itemsize]
        directions = torch.randint(2, tensor.shape, generator=self.generator) * 2.0 - 1
        if tensor.itemsize > 2:  # equal steps could be multiples of the divisor of a remainder
            directions *= 0.5 + torch.rand(tensor.shape, generator=self.generator)
        return (tensor.double() * (1 + self.sign * step * directions.double())).to(tensor.dtype)

    def _with_inner_roundings(self, op: Any, args: Any, result: Any) -> Any:
        """Those within a kernel that no move of its operands or its result brings about."""
        if op is aten.gelu.default:  # far below 0, it adds 1 to nearly -1
            error = 8 * torch.finfo(torch.promote_types(result.dtype, torch.float32)).eps * args[0]
            return result.masked_fill(result.abs() < -error, 0.0 * self.sign)
        if op._opname == "sum" and args[0].dtype == result.dtype and result.itemsize > 2:
            # In another order, the terms of one sign overflow before the others can cancel them.
            part = op((args[0] * self.sign).relu(), *args[1:])
            has_finite_terms = op(args[0] * 0, *args[1:]).isfinite()
            return result.masked_fill(part.isinf() & has_finite_terms, math.inf * self.sign)
        if op._opname in _LINEAR_RESIZES and not any(args[3:]):
            # Without FMA, a weight of 1e-8 may come out as 0, which makes NaN of an infinity.
            axes = zip(args[1], args[0].shape[2:], strict=True)
            scales = [None if new == old else new / old * (1 + 1e-6) for new, old in axes]
            return result.masked_fill(result.isinf() & op(*args[:3], *scales).isnan(), math.nan)
        return result

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs := kwargs or {}))
        _require_defined(op, args, result)
        is_exact = op._opname in _OPS_THAT_DO_NOT_ROUND or op.is_view or op._schema.is_mutable
        if op is aten._to_copy.default:
            is_exact = result.itemsize >= args[0].itemsize and args[0].is_floating_point()
        floats = [each for each in tensors_in(result) if each.is_floating_point()]
        if self.sign and not (op.is_view or op._schema.is_mutable):
            for each in floats:  # the sign of a zero is not kept
                each.masked_fill_(each == 0, 0.0 * self.sign)
        if is_exact or not floats:
            return result
        if self.sign:
            moved = tree_map_only(Tensor, self._moved, args)
            if op is aten.pow.Tensor_Tensor and self.sign > 0:
                moved = moved[0], _snapped(args[1], moved[1])
            other = op(*moved, **kwargs)
            other = tree_map_only(Tensor, lambda t: self._moved(t, 2), other)  # 1 could cancel
            other = self._with_inner_roundings(op, args, other)
        else:
            # Eager's cosh overflows early in float32, for an integer too.
            widen = Tensor.double if torch.Tag.pointwise in op.tags else _widened
            other = op(*tree_map_only(Tensor, widen, args), **kwargs)
        for own, new in zip(tensors_in(result), tensors_in(other), strict=True):
            _require_no_overflow(own, new)
            if own.shape == new.shape and own.is_floating_point():
                own.copy_(torch.where((new == 0) & (own == 0), own, new))
                if not self.keeps_subnormals:
                    own.mul_((own.abs() >= torch.finfo(own.dtype).tiny) | own.isnan())
        return result


def _snapped(exponent: Tensor, moved: Tensor) -> Tensor:
    """A rounding may give a whole exponent, and only for those has a negative base a power."""
    if not exponent.is_floating_point():
        return moved
    whole = exponent.round()
    return whole.where((exponent - whole).abs() <= _SPREADS * (moved - exponent).abs(), moved)


def _widened(tensor: Tensor) -> Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor


@dataclasses.dataclass(frozen=True)
class Expected:
    value: Tensor
    tolerance: Tensor
    """For each element; infinite where anything is allowed."""

    def difference(self, got: Tensor) -> str | None:
        want = self.value
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            return (
                f"{got.dtype} {list(got.shape)}, where eager gives {want.dtype} {list(want.shape)}"
            )
        is_right = identical(got, want) | self.tolerance.isinf()
        if want.is_floating_point():
            is_right |= (got.double() - want.double()).abs() <= self.tolerance
        if is_right.all():
            return None
        at = tuple((~is_right).nonzero()[0].tolist())
        return (
            f"{int((~is_right).sum())} of {want.numel()} values differ; at {at}: "
            f"{got[at].item()!r}, where eager gives {want[at].item()!r}"
        )


def _expected(want: Tensor, others: Sequence[Tensor], digits: float) -> Expected:
    is_stable = torch.stack([identical(each, want) for each in others]).all(0)
    if not want.is_floating_point():
        return Expected(want, torch.where(is_stable, 0, math.inf))
    errors = (torch.stack(list(others)).double() - want.double()).abs()
    spread = errors.nan_to_num(math.inf, math.inf).amax(0).masked_fill(is_stable, 0)
    size = want.double().abs().nan_to_num(0, 0)
    # Near a pole, no digit is stable, and another rounding may hit the pole itself.
    spread = spread.masked_fill(spread > size.clamp(min=1) / 2, math.inf)
    return Expected(want, _SPREADS * spread + digits * (size + SMALLEST_SCALE))


def relative_tolerance(values: Values) -> float:
    """Runtimes approximate `exp` and its kin in their own ways: half the digits must be right."""
    return float(torch.finfo(coarsest(values.values())).eps ** 0.5)


def eager(program: Program, call: Values) -> Values | None:
    """Every value of the program, or None if eager refuses the call."""
    try:
        return program.evaluate(call)
    except (IndexError, RuntimeError):
        return None


def expectations(program: Program, call: Values, seeds: int) -> list[Expected] | None:
    """For each output. None if eager refuses the call, and `Undefined` if it cannot be judged."""
    if (values := eager(program, call)) is None:
        return None
    runs = []
    for seed, sign in ((0, 0), (1, 0), *itertools.product(range(seeds), (1, -1))):
        try:
            # The fused kernel may take a query of NaN for one that is masked, and give it 0.
            with _Noise(seed, sign), sdpa_kernel(SDPBackend.MATH):
                runs.append(program.evaluate(call))
        except (IndexError, RuntimeError) as error:
            raise Undefined from error
    digits = relative_tolerance(values)
    return [_expected(values[n], [run[n] for run in runs], digits) for n in program.outputs]
