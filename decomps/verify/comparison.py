"""When two results count as the same. Each function returns what differs, or None."""

from collections.abc import Iterable

import torch
from torch import Tensor

from decomps.verify.calls import is_inexact

# Relative to each value, and to the largest value (or to 1, if that is more).
TOLERANCES = {
    torch.float64: (1e-9, 1e-10),
    torch.float32: (1e-4, 1e-5),
    torch.float16: (1e-2, 4e-3),
    torch.bfloat16: (4e-2, 3e-2),
}


def coarsest(tensors: Iterable[Tensor]) -> torch.dtype:
    """The least precise floating-point type among `tensors`."""
    dtypes = {t.dtype.to_real() for t in tensors if is_inexact(t)} & TOLERANCES.keys()
    return max(dtypes, key=lambda d: torch.finfo(d).eps, default=torch.float64)


def layout_difference(got: Tensor, want: Tensor, strides: bool = True) -> str | None:
    """A size that depends on data matches any size. Strides matter only where they are used."""
    known = [isinstance(size, int) for size in got.shape]
    if got.ndim != want.ndim or any(
        k and a != b for k, a, b in zip(known, got.shape, want.shape, strict=True)
    ):
        return f"shape {tuple(got.shape)}, where eager gives {tuple(want.shape)}"
    if got.dtype != want.dtype:
        return f"dtype {got.dtype}, where eager gives {want.dtype}"
    if strides and all(known) and want.numel() and want.layout == torch.strided:
        # The scatters keep the gaps of a strided input; only the order of dimensions matters.
        dense = (torch.empty_like(t, device="meta").stride() for t in (got, want))
        has_gaps = torch.empty_like(want, device="meta").stride() != want.stride()
        pairs = zip(
            want.shape, *(dense if has_gaps else (got.stride(), want.stride())), strict=True
        )
        if any(size > 1 and a != b for size, a, b in pairs):
            return f"strides {got.stride()}, where eager gives {want.stride()}"
    return None


def as_real(tensor: Tensor) -> Tensor:
    if tensor._is_zerotensor():  # it has no memory to read
        tensor = torch.zeros(tensor.shape, dtype=tensor.dtype)
    tensor = getattr(tensor, "to_local", tensor.detach)().detach().to_dense().cpu()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.double() if tensor.is_floating_point() else tensor


def largest(tensor: Tensor) -> float:
    """The largest finite magnitude."""
    values = as_real(tensor).double()
    return float(values.nan_to_num(0, 0, 0).abs().max()) if values.numel() else 0.0


def _identical(got: Tensor, want: Tensor) -> Tensor:
    return (got == want) | (got.isnan() & want.isnan())


def _worst(wrong: Tensor, got: Tensor, want: Tensor) -> str | None:
    if not wrong.any():
        return None
    error = (got.double() - want.double()).abs().nan_to_num(torch.inf)
    at = int(torch.where(wrong, error, -1).argmax())
    index = tuple(int(i) for i in torch.unravel_index(torch.tensor(at), wrong.shape or (1,)))
    return (
        f"{int(wrong.sum())} of {wrong.numel()} values differ; at {index}: "
        f"{got.flatten()[at].item()!r}, where eager gives {want.flatten()[at].item()!r}"
    )


def value_difference(
    got: Tensor, want: Tensor, precision: torch.dtype, floor: float = 1.0
) -> str | None:
    """Integers, infinities and NaNs must be identical; other values close, for `precision`."""
    relative, absolute = TOLERANCES[precision]
    allowed = relative * as_real(want).double().abs() + absolute * max(largest(want), floor)
    return difference_beyond(got, want, allowed)


def accuracy_difference(
    got: Tensor, eager: Tensor, exact: Tensor, precision: torch.dtype
) -> str | None:
    """No further from `exact` than eager is at worst, plus 2 eps of the largest value."""
    rounded = as_real(exact.to(eager.dtype))
    got, eager, exact = as_real(got), as_real(eager), as_real(exact)
    right = _identical(got, eager) | _identical(got, rounded)
    if exact.is_floating_point():
        margin = 2 * torch.finfo(precision).eps * max(largest(exact), 1.0)
        right |= (got - exact).abs() <= largest(eager - exact) + margin
    return _worst(~right, got, eager)


def difference_beyond(got: Tensor, want: Tensor, allowed: Tensor | float) -> str | None:
    """As `value_difference`, with an absolute bound."""
    got, want = as_real(got), as_real(want)
    right = _identical(got, want)
    if want.is_floating_point():
        right |= want.isfinite() & ((got - want).abs() <= allowed)
    return _worst(~right, got, want)
