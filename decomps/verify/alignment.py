"""Ops with several right results: ties, the signs of eigenvectors, and bases of subspaces.

Each function builds a right result from the kernel's alone. `chosen` only says which one.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from decomps.verify.comparison import identical
from decomps.verify.reference import aligns


@aligns("aten::kthvalue", "aten::mode", "aten::median", "aten::nanmedian")
@aligns("aten::sort", "aten::topk")
def _any_index_of_a_tie(outputs: list[Tensor], chosen: list[Tensor], **a: Any) -> None:
    source = a["self"]
    if len(outputs) < 2 or source.ndim == 0 or source.numel() == 0 or a.get("stable"):
        return
    dim = a["dim"]
    values, own, index = (
        t if a.get("keepdim", True) else t.unsqueeze(dim) for t in (*outputs, chosen[1])
    )
    inside = index.clamp(0, source.shape[dim] - 1)
    is_right = (identical(source.gather(dim, inside), values) & (inside == index)).all(dim, True)
    is_distinct = (index.sort(dim).values.diff(dim=dim) != 0).all(dim, True)
    own.copy_(torch.where(is_right & is_distinct, index, own))


def _wide(matrix: Tensor) -> Tensor:
    return matrix.to(torch.promote_types(matrix.dtype, torch.float64)).nan_to_num(0, 0, 0)


def _nearest_orthonormal(build: Callable[[Tensor], Tensor], chosen: Tensor) -> Tensor:
    """To `build(chosen)`. Where a wrong choice makes that singular, a fixed choice stands in:
    else the result would be as unsteady as the kernel's, and so would excuse anything."""
    noise = torch.Generator().manual_seed(0)
    fixed = torch.randn(chosen.shape, generator=noise, dtype=torch.float64).to(chosen)
    is_singular = torch.linalg.svdvals(build(chosen))[..., -1:, None] < 0.5
    u, _, vh = torch.linalg.svd(build(torch.where(is_singular, fixed, chosen)), full_matrices=False)
    return u @ vh


def _rounding_level(values: Tensor) -> Tensor:
    return 64 * torch.finfo(values.dtype).eps * values.abs().amax(-1, keepdim=True)


def _rotation(values: Tensor, own: Tensor, chosen: Tensor) -> Tensor:
    """The rotation of `own` towards `chosen` that mixes only the vectors of equal values."""
    is_equal = (values[..., None] - values[..., None, :]).abs() <= _rounding_level(values)[
        ..., None
    ]
    return _nearest_orthonormal(lambda wanted: _wide(own).mH @ wanted * is_equal, _wide(chosen))


@aligns("aten::_linalg_eigh")
def _eigenvectors(outputs: list[Tensor], chosen: list[Tensor], **_: Any) -> None:
    values, vectors = outputs
    if vectors.numel() and values.isfinite().all():
        vectors.copy_(_wide(vectors) @ _rotation(values, vectors, chosen[1]))


@aligns("aten::_linalg_svd")
def _singular_vectors(outputs: list[Tensor], chosen: list[Tensor], **_: Any) -> None:
    (u, values, vh), rank = outputs, outputs[1].shape[-1]
    if not (u.numel() and values.numel() and values.isfinite().all()):
        return
    is_fixed = (values > _rounding_level(values))[..., None, :]
    # The two null spaces of a tall matrix need not meet, so no rotation is sought between them.
    own = u[..., :rank]
    rotation = _rotation(values, own, torch.where(is_fixed, chosen[0][..., :rank], own))

    def aligned(own: Tensor, wanted: Tensor) -> Tensor:
        extra = (0, own.shape[-1] - rank)
        fixed = torch.constant_pad_nd(_wide(own)[..., :rank] @ rotation * is_fixed, extra)
        # The other vectors may be any orthonormal ones beside those.
        is_free = ~torch.constant_pad_nd(is_fixed, extra)
        return _nearest_orthonormal(
            lambda w: fixed + (w - fixed @ (fixed.mH @ w)) * is_free, _wide(wanted)
        )

    u.copy_(aligned(u, chosen[0]))
    vh.copy_(aligned(vh.mH, chosen[2].mH).mH)
