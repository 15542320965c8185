"""Argument checks. Each error names the op that is being checked, and the argument."""

import contextlib
import contextvars
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from metas.compat.devices import device_of

if TYPE_CHECKING:  # torch's own annotations call a symbolic size an int
    Size: TypeAlias = int
else:
    Size = int | torch.SymInt

HALVES = (torch.float16, torch.bfloat16)
FULL_FLOATS = (torch.float32, torch.float64)
FLOATS = (*HALVES, *FULL_FLOATS)
FLOAT8S = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)
COMPLEXES = (torch.complex64, torch.complex128)
LAPACK_DTYPES = (*FULL_FLOATS, *COMPLEXES)
INDICES = (torch.int32, torch.int64)
INTEGERS = (torch.uint8, torch.int8, torch.int16, *INDICES)
INEXACT = (*FLOATS, *COMPLEXES)
REALS = (*FLOATS, *INTEGERS)
SPECIAL_DTYPES = (*FULL_FLOATS, *INTEGERS, torch.bool)
"""What most kernels of special functions take."""
NON_COMPLEX = (*REALS, torch.bool)

_current_op: contextvars.ContextVar[object] = contextvars.ContextVar("op", default="decomps")


def common_dtype(*operands: Any) -> torch.dtype:
    """`torch.result_type`, for any number of tensors and numbers. None is left out."""
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    return elementwise_dtypes(*operands, type_promotion_kind=kind)[1]


def opmath_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype that a kernel computes in: float32 or wider, for integers too. Float8 raises."""
    return torch.promote_types(dtype, torch.float32)


@contextlib.contextmanager
def errors_naming(op: object) -> Iterator[None]:
    token = _current_op.set(op)
    try:
        yield
    finally:
        _current_op.reset(token)


def current_op() -> Any:
    """The op whose entry or meta is running."""
    return _current_op.get()


def message(text: str) -> str:
    return f"{_current_op.get()}: {text}"


def require(holds: Any, text: str, *values: Any, error: type[Exception] = RuntimeError) -> None:
    """Raise unless `holds`. `text.format(*values)` runs only then: printing sizes is slow."""
    if holds is False:
        raise error(message(text.format(*values)))
    if holds is not True:
        prefix = message("")
        torch._check_with(error, holds, lambda: prefix + text.format(*values))


def raise_if_any(bad: Tensor, text: str) -> None:
    """Raise at run time if any element of `bad` is true."""
    torch.ops.aten._assert_async.msg(bad.any().logical_not(), message(text))


def guard_or_false(condition: Any) -> bool:
    """`condition`, or False where it depends on an unbacked (data-dependent) size."""
    if isinstance(condition, bool):
        return condition
    from torch.fx.experimental import symbolic_shapes  # imports sympy, which is slow

    return symbolic_shapes.guard_or_false(condition)


def upper_bound(size: Any) -> int | None:
    """The upper bound that the trace knows for a size, or None if there is none."""
    if isinstance(size, int):
        return size
    bound = size.node.shape_env.bound_sympy(size.node.expr).upper
    return int(bound) if bound.is_Integer and bound < 1 << 62 else None


def per_axis(values: Sequence[Size], axes: int) -> Sequence[Size]:
    return list(values) * axes if len(values) == 1 else values


def rank(name: str, tensor: Tensor, *ranks: int, error: type[Exception] = RuntimeError) -> None:
    wanted = " or ".join(f"{n}-D" for n in ranks)
    require(tensor.ndim in ranks, "{} must be {}, got {}-D", name, wanted, tensor.ndim, error=error)


def shape(
    name: str, tensor: Tensor, wanted: Sequence[Size], error: type[Exception] = RuntimeError
) -> None:
    details = ("{} must have shape {}, got {}", name, tuple(wanted), tuple(tensor.shape))
    require(tensor.ndim == len(wanted), *details, error=error)
    for got, size in zip(tensor.shape, wanted, strict=True):
        require(got == size, *details, error=error)


def expands_to(name: str, tensor: Tensor, wanted: Sequence[Size]) -> None:
    details = ("{} of shape {} must broadcast to {}", name, tuple(tensor.shape), tuple(wanted))
    require(tensor.ndim <= len(wanted), *details)
    for size, full in zip(reversed(tensor.shape), reversed(wanted), strict=False):
        require(guard_or_false(size == 1) or size == full, *details)


def has_dtype(tensor: Tensor, allowed: Collection[torch.dtype]) -> bool:
    """Off the CPU, complex32 counts as allowed where float16 and complex64 both are."""
    if tensor.dtype == torch.complex32 and device_of(tensor).type not in ("cpu", "meta"):
        return tensor.dtype in allowed or {torch.float16, torch.complex64} <= set(allowed)
    return tensor.dtype in allowed


def dtype(
    name: str,
    tensor: Tensor,
    allowed: Collection[torch.dtype],
    error: type[Exception] = RuntimeError,
) -> None:
    text = "the dtype of {} must be one of {}, got {}"
    require(has_dtype(tensor, allowed), text, name, allowed, tensor.dtype, error=error)


def kernel_dtype(name: str, tensor: Tensor, allowed: Collection[torch.dtype] = FLOATS) -> None:
    """As `dtype`, for the argument that eager dispatches on, which raises NotImplementedError."""
    dtype(name, tensor, allowed, error=NotImplementedError)


def same_dtype(**tensors: Tensor | None) -> None:
    _same("dtype", tensors)


def same_device(**tensors: Tensor | None) -> None:
    _same("device", tensors)


def _same(attribute: str, tensors: dict[str, Tensor | None]) -> None:
    (first, wanted), *rest = (
        (n, getattr(t, attribute)) for n, t in tensors.items() if t is not None
    )
    text = "{} must have the {} of {} ({}), got {}"
    for name, got in rest:
        require(got == wanted, text, name, attribute, first, wanted, got)


def one_of(name: str, value: object, allowed: Collection[object]) -> None:
    require(value in allowed, "{} must be one of {}, got {!r}", name, tuple(allowed), value)


def dimension(name: str, dim: int, ndim: int) -> int:
    """`dim` counted from the front. A 0-D tensor has the dimensions 0 and -1."""
    count = max(ndim, 1)
    text = "{} must be in [{}, {}], got {}"
    require(-count <= dim < count, text, name, -count, count - 1, dim, error=IndexError)
    return dim % count


def broadcast(**shapes: Sequence[Size]) -> tuple[Size, ...]:
    try:
        return tuple(torch.broadcast_shapes(*shapes.values()))
    except RuntimeError as error:
        listed = ", ".join(f"{name} {tuple(sizes)}" for name, sizes in shapes.items())
        raise RuntimeError(message(f"shapes do not broadcast: {listed}")) from error
