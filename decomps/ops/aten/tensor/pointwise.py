"""Pointwise ops that are not core."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.delegating import TAKES_INTEGERS, UNCHECKED, call_torch_decomposition
from decomps.blocks.indexing import floor_div
from decomps.blocks.logarithms import complex_log_add_exp
from decomps.blocks.loops import may_loop, while_loop
from decomps.blocks.precision import as_float, float_operands, promoted, real_operands, upcast
from decomps.blocks.signs import is_negative, with_sign_of
from decomps.core.diagnostics import Declined
from decomps.core.entry import current_options
from decomps.core.registry import decomposition
from metas import checks
from metas.checks import FLOATS, INEXACT, INTEGERS, NON_COMPLEX

aten = torch.ops.aten
Operand = Tensor | float


def _integers(self: Operand, other: Operand) -> tuple[Tensor, Tensor]:
    if (dtype := torch.result_type(self, other)) not in INTEGERS:
        raise Declined(f"there is no decomposition for {dtype}")
    return promoted(self, other)


def _power_of_two(count: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """2^count where 0 <= count < limit, and where that is."""
    return torch.pow(2, count.clamp(0, limit - 1)), (count >= 0) & (count < limit)


@decomposition("aten.bitwise_left_shift", "aten.__lshift__.Tensor", "aten.__lshift__.Scalar")
def left_shift(self: Operand, other: Operand) -> Tensor:
    """x 2^n, wrapping around; 0 for a count that is negative or too large."""
    x, count = _integers(self, other)
    factor, is_within = _power_of_two(count, torch.iinfo(x.dtype).bits)
    return torch.where(is_within, x * factor, 0)


@decomposition("aten.bitwise_right_shift", "aten.__rshift__.Tensor", "aten.__rshift__.Scalar")
def right_shift(self: Operand, other: Operand) -> Tensor:
    """floor(x / 2^n); only the sign for a count that is negative or too large."""
    x, count = _integers(self, other)
    factor, is_within = _power_of_two(count, torch.iinfo(x.dtype).bits - x.dtype.is_signed)
    return torch.where(is_within, floor_div(x, factor), -(x < 0).to(x.dtype))


@decomposition("aten.bitwise_and.Scalar_Tensor", fixed={"op": aten.bitwise_and.Scalar})
@decomposition("aten.bitwise_or.Scalar_Tensor", fixed={"op": aten.bitwise_or.Scalar})
@decomposition("aten.bitwise_xor.Scalar_Tensor", fixed={"op": aten.bitwise_xor.Scalar})
def number_first(self: float, other: Tensor, *, op: Callable[..., Tensor]) -> Tensor:
    """The op commutes."""
    return op(other, self)


@decomposition("aten.gcd.default")
def gcd(self: Tensor, other: Tensor) -> Tensor:
    """Euclid's algorithm, until every pair is done."""

    def reduce(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        is_done = b == 0
        return torch.where(is_done, a, b), torch.where(
            is_done, b, a.fmod(torch.where(is_done, 1, b))
        )

    pairs = torch.broadcast_tensors(*_integers(self, other))
    a, b = (t.abs() for t in pairs)
    if current_options().target is None or may_loop():
        return while_loop(lambda _, b: (b != 0).any(), reduce, (a, b), ())[0]
    for _ in range(3 * torch.iinfo(a.dtype).bits // 2):  # Fibonacci numbers take longest (Lame)
        a, b = reduce(a, b)
    return a


@decomposition("aten.lcm.default")
def lcm(self: Tensor, other: Tensor) -> Tensor:
    """|a / gcd b|."""
    a, b = _integers(self, other)
    divisor = gcd(a, b)
    return (torch.div(a, torch.where(divisor == 0, 1, divisor), rounding_mode="trunc") * b).abs()


@decomposition("aten.signbit", dtypes=NON_COMPLEX)
def signbit(self: Tensor) -> Tensor:
    """x < 0, or 1 / x < 0 for a zero."""
    return is_negative(self)


@decomposition("aten.copysign.Tensor", "aten.copysign.Scalar", dtypes=NON_COMPLEX)
def copysign(self: Tensor, other: Operand) -> Tensor:
    """|self| with the sign of other."""
    size, sign = real_operands(self, other)
    return with_sign_of(sign, size)


@decomposition("aten.hypot")
def hypot(self: Tensor, other: Tensor) -> Tensor:
    """max sqrt(1 + (min / max)^2), which does not overflow. An infinity wins over a NaN."""
    a, b = (t.abs() for t in float_operands(self, other))
    large = torch.maximum(a, b)
    ratio = torch.where(large == 0, 0, torch.minimum(a, b) / large)
    return torch.where(a.isinf() | b.isinf(), math.inf, large * (1 + ratio * ratio).sqrt())


@decomposition("aten.fmax", dtypes=NON_COMPLEX, fixed={"pick": torch.maximum})
@decomposition("aten.fmin", dtypes=NON_COMPLEX, fixed={"pick": torch.minimum})
def ignoring_nan(self: Tensor, other: Tensor, *, pick: Callable[..., Tensor]) -> Tensor:
    """The extreme of the two, or the one that is a number."""
    a, b = promoted(self, other)
    return torch.where(a != a, b, torch.where(b != b, a, pick(a, b)))


@decomposition("aten.exp2")
def exp2(self: Tensor) -> Tensor:
    """2^x."""
    return torch.pow(2.0, as_float(self))


def _times_power_of_two(x: Tensor, exponent: Tensor) -> Tensor:
    """In three steps, as 2^n itself may overflow where the product does not."""
    limit = math.frexp(torch.finfo(x.dtype).max)[1] - 2
    exponent = exponent.to(x.dtype).clamp(-3 * limit, 3 * limit)
    third = (exponent / 3).trunc()
    factor = torch.pow(2.0, third)
    return x * factor * factor * torch.pow(2.0, exponent - 2 * third)


@decomposition("aten.ldexp.Tensor")
def ldexp(self: Tensor, other: Tensor) -> Tensor:
    """x 2^n."""
    if self.is_floating_point() and other.dtype not in INEXACT:
        return _times_power_of_two(self, other)
    return self * torch.pow(2.0, other)


@decomposition("aten.frexp.Tensor", dtypes=FLOATS)
def frexp(self: Tensor) -> tuple[Tensor, Tensor]:
    """x = m 2^e with 1/2 <= |m| < 1. The logarithm can be off by one, so m corrects it."""
    is_regular = self.isfinite() & (self != 0)
    estimate = torch.where(is_regular, self.abs().log2().floor() + 1, 0)
    size = _times_power_of_two(self, -estimate).abs()
    exponent = torch.where(is_regular, estimate + (size >= 1).int() - (size < 0.5).int(), 0)
    return _times_power_of_two(self, -exponent), exponent


@decomposition("aten.round.decimals", dtypes=FLOATS)
def round_to_decimals(self: Tensor, *, decimals: int) -> Tensor:
    """round(x 10^d) / 10^d, half to even."""
    scale = self.new_full((), 10.0 ** abs(decimals))
    return (self * scale).round() / scale if decimals >= 0 else (self / scale).round() * scale


@decomposition(
    "aten.addcmul.default",
    dtypes=(*INEXACT, *INTEGERS),
    replaces="fails on a fractional value for integers",
)
def addcmul(self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Any = 1) -> Tensor:
    """self + value tensor1 tensor2. For integers, the kernel truncates the value."""
    dtype = checks.common_dtype(self, tensor1, tensor2)
    base, a, b = (t.to(dtype) for t in (self, tensor1, tensor2))
    return base + (value if dtype in INEXACT else int(value)) * a * b


@decomposition("aten.nextafter", upcast=False, dtypes=NON_COMPLEX)
def nextafter(self: Tensor, other: Tensor) -> Tensor:
    """A step of just over half a spacing rounds to the neighbour (Rump and others, 2009)."""
    x, goal = float_operands(self, other)
    limits = torch.finfo(x.dtype)
    x, goal = upcast(x), upcast(goal)
    # Small numbers are scaled up, so that their step does not underflow.
    scale = torch.where(x.abs() < 1, 4 / limits.eps, torch.ones_like(x))
    step = (x * scale).abs() * (limits.eps / 2 * (1 + limits.eps))
    step = step.clamp(min=4 * limits.smallest_normal)
    moved = (x * scale + torch.where(goal > x, step, -step)) / scale
    moved = torch.where(x.isinf(), x.sign() * limits.max, torch.where(moved == 0, 0 * x, moved))
    return torch.where((x == goal) | goal.isnan(), goal, moved)


@decomposition("aten.frac.default", dtypes=FLOATS, upcast=False, replaces=TAKES_INTEGERS)
@decomposition("aten.logaddexp2", dtypes=FLOATS, upcast=False, replaces=TAKES_INTEGERS)
@decomposition("aten.addcdiv.default", dtypes=INEXACT, upcast=False, replaces=TAKES_INTEGERS)
def floats_only(*args: Any, **kwargs: Any) -> Any:
    """Torch's entry, for the dtypes that the kernel takes."""
    return call_torch_decomposition(*args, **kwargs)


@decomposition("aten.logaddexp", dtypes=INEXACT, upcast=False, replaces=TAKES_INTEGERS)
def logaddexp(self: Tensor, other: Tensor) -> Tensor:
    """max + log(1 + exp(min - max)). Torch's complex form has a constant that FX cannot print."""
    if self.is_complex() or other.is_complex():
        return complex_log_add_exp(*promoted(self, other))
    return call_torch_decomposition(self, other)


@decomposition(
    "aten.lerp.Scalar", "aten.lerp.Tensor", dtypes=INEXACT, upcast=False, replaces=UNCHECKED
)
def lerp(self: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """self + weight (end - self)."""
    checks.same_dtype(self=self, end=end)
    if isinstance(weight, int | float) and self.dtype in (torch.float32, torch.float64):
        # The kernel starts from the nearer end. Here it is known, which spares a `where`.
        start, share = (self, weight) if abs(weight) < 0.5 else (end, weight - 1)
        return start + share * (end - self)
    return call_torch_decomposition(self, end, weight)


@decomposition("aten.heaviside.default", upcast=False, replaces=UNCHECKED)
def heaviside(self: Tensor, values: Tensor) -> Tensor:
    """0 below 0, `values` at 0, and 1 above."""
    checks.same_dtype(self=self, values=values)
    return call_torch_decomposition(self, values)
