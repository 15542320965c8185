"""Ops with several right results: ties, the signs of eigenvectors, and bases of subspaces.

Each function builds a right result from the kernel's alone. `chosen` only says which one.
"""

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


def _nearest_orthonormal(matrix: Tensor) -> Tensor:
    u, _, vh = torch.linalg.svd(matrix, full_matrices=False)
    return u @ vh


def _rounding_level(values: Tensor) -> Tensor:
    return 64 * torch.finfo(values.dtype).eps * values.abs().amax(-1, keepdim=True)


def _rotation(values: Tensor, own: Tensor, chosen: Tensor) -> Tensor:
    """The rotation of `own` towards `chosen` that mixes only the vectors of equal values."""
    is_equal = (values[..., None] - values[..., None, :]).abs() <= _rounding_level(values)[
        ..., None
    ]
    unturned = torch.eye(values.shape[-1], dtype=torch.float64, device=values.device)
    return _nearest_orthonormal(_wide(own).mH @ _wide(chosen) * is_equal + 1e-200 * unturned)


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
    rotation = _rotation(values, u[..., :rank], chosen[0][..., :rank])
    is_fixed = (values > _rounding_level(values))[..., None, :]
    for own, theirs, is_adjoint in ((u, chosen[0], False), (vh, chosen[2], True)):
        columns, wanted = (_wide(t.mH if is_adjoint else t) for t in (own, theirs))
        extra = (0, columns.shape[-1] - rank)
        fixed = torch.constant_pad_nd(columns[..., :rank] @ rotation * is_fixed, extra)
        # The other vectors may be any orthonormal ones beside those.
        free = (wanted - fixed @ (fixed.mH @ wanted)) * ~torch.constant_pad_nd(is_fixed, extra)
        aligned = _nearest_orthonormal(fixed + free)
        own.copy_(aligned.mH if is_adjoint else aligned)
