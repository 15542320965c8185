"""When two results have the same form. Each function returns what differs, or None."""

from typing import Any

import torch
from torch import Tensor


class Missing(str):
    """The difference that a result is absent."""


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


def form_difference(got: Any, want: Any, strides: bool = False) -> str | None:
    """As `layout_difference`, for a result that may be a number or None."""
    if isinstance(got, Tensor) and isinstance(want, Tensor):
        return layout_difference(got, want, strides)
    if got is None and want is not None:
        return Missing("missing")
    if isinstance(got, Tensor) or isinstance(want, Tensor):
        return f"{type(got).__name__}, where eager gives {type(want).__name__}"
    return None
