"""Type promotion. 16-bit inputs are computed in float32."""

import torch
from torch import Tensor

from metas.checks import HALVES, INEXACT, kernel_dtype, message, opmath_dtype


def upcast(tensor: Tensor) -> Tensor:
    return tensor.to(opmath_dtype(tensor.dtype)) if tensor.dtype in HALVES else tensor


def for_accumulation(tensor: Tensor, dtype: torch.dtype | None) -> Tensor:
    """The operand of a sum or a product whose result has `dtype`. Integers default to int64."""
    return upcast(tensor.to(dtype or (tensor.dtype if tensor.dtype in INEXACT else torch.int64)))


def as_float(tensor: Tensor) -> Tensor:
    """Integers become the default floating-point type, as they do in eager."""
    return tensor if tensor.dtype in INEXACT else upcast(tensor.to(torch.get_default_dtype()))


def promoted(a: Tensor | complex, b: Tensor | complex) -> tuple[Tensor, Tensor]:
    """Two operands, of which one may be a number, as tensors of their common dtype."""
    dtype, like = torch.result_type(a, b), a if isinstance(a, Tensor) else b
    assert isinstance(like, Tensor)
    first, second = (
        x.to(dtype) if isinstance(x, Tensor) else wrapped(x, dtype, like) for x in (a, b)
    )
    return first, second


def real_operands(a: Tensor | float, b: Tensor | float) -> tuple[Tensor, Tensor]:
    """As `promoted`, for a function of real numbers, which makes floats of integers."""
    if (dtype := torch.result_type(a, b)).is_complex:
        raise NotImplementedError(message(f"not implemented for {dtype}"))
    if not dtype.is_floating_point:
        a, b = (as_float(x) if isinstance(x, Tensor) else x for x in (a, b))
    return promoted(a, b)


def float_operands(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """As `promoted`, for a kernel that has no integer form."""
    a, b = promoted(a, b)
    kernel_dtype("the operands", a)
    return a, b


def wrapped(number: complex, dtype: torch.dtype, like: Tensor) -> Tensor:
    """A number that does not fit a narrow integer type wraps around, as in eager."""
    wide = dtype if dtype in INEXACT else torch.int64
    return like.new_full((), number, dtype=wide).to(dtype)  # type: ignore[arg-type]
