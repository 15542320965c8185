"""Ops with several right results: ties, the order of eigenvalues, signs, and bases of subspaces.

Each function builds a right result from the kernel's result alone. `chosen`, the result under test,
only selects among the right ones.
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


def _as_double(matrix: Tensor) -> Tensor:
    return matrix.to(torch.promote_types(matrix.dtype, torch.float64)).nan_to_num(0, 0, 0)


def _nearest_orthonormal(build: Callable[[Tensor], Tensor], chosen: Tensor) -> Tensor:
    """The orthonormal matrix nearest to `build(chosen)`.

    Where a wrong `chosen` makes that singular, a fixed matrix replaces `chosen`. Otherwise the
    result would vary with every rounding, and the comparison would accept anything.
    """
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
    return _nearest_orthonormal(
        lambda wanted: _as_double(own).mH @ wanted * is_equal, _as_double(chosen)
    )


@aligns("aten::_linalg_eigh")
def _eigenvectors(outputs: list[Tensor], chosen: list[Tensor], **_: Any) -> None:
    values, vectors = outputs
    if vectors.numel() and values.isfinite().all():
        vectors.copy_(_as_double(vectors) @ _rotation(values, vectors, chosen[1]))


def _matching(own: Tensor, chosen: Tensor) -> Tensor:
    """For each value in `chosen`, the index of its match in `own`. The nearest match first."""
    size = own.shape[-1]
    distance = (_as_double(chosen)[..., None] - _as_double(own)[..., None, :]).abs()
    index = torch.arange(size, device=own.device)
    order = index.expand(own.shape)
    for _ in range(size):
        nearest = distance.flatten(-2).argmin(-1, keepdim=True)
        order = torch.where(index == nearest // size, nearest % size, order)
        is_taken = (index == nearest // size)[..., None] | (index == nearest % size)[..., None, :]
        distance = distance.masked_fill(is_taken, torch.inf)
    return order


def _nearest_eigenvectors(values: Tensor, own: Tensor, chosen: Tensor) -> Tensor:
    """Unit vectors near `chosen`, each in the span of the vectors of `own` with its eigenvalue."""
    level = _rounding_level(values)[..., None]
    is_equal = (values[..., None] - values[..., None, :]).abs() <= level
    inverse = torch.linalg.pinv(own.mH @ own * is_equal, rtol=1e-10, hermitian=True)
    nearest = own @ (inverse @ (own.mH @ chosen * is_equal) * is_equal)
    lengths = torch.linalg.vector_norm(nearest, dim=-2, keepdim=True)
    nearest = torch.where(lengths > 0.5, nearest / lengths, own)
    # Refuse a repeated vector where the kernel has found a full basis.
    our_least, kernel_least = (
        torch.linalg.svdvals(each)[..., -1:, None] for each in (nearest, own)
    )
    is_poorer = (kernel_least > 0.01) & (our_least < 64 * torch.finfo(values.dtype).eps)
    return torch.where(is_poorer, own, nearest)


@aligns("aten::linalg_eig", "aten::linalg_eigvals", "aten::_linalg_eigvals")
def _order_of_eigenvalues(outputs: list[Tensor], chosen: list[Tensor], **_: Any) -> None:
    values, *vectors = outputs
    if not (values.numel() and values.isfinite().all()):
        return
    order = _matching(values, chosen[0])
    values.copy_(values.gather(-1, order))
    for own in vectors:
        ordered = _as_double(own).gather(-1, order[..., None, :].expand(own.shape))
        own.copy_(_nearest_eigenvectors(values, ordered, _as_double(chosen[1])))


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
        fixed = torch.constant_pad_nd(_as_double(own)[..., :rank] @ rotation * is_fixed, extra)
        # The other vectors may be any orthonormal ones beside those.
        is_free = ~torch.constant_pad_nd(is_fixed, extra)
        return _nearest_orthonormal(
            lambda w: fixed + (w - fixed @ (fixed.mH @ w)) * is_free, _as_double(wanted)
        )

    u.copy_(aligned(u, chosen[0]))
    vh.copy_(aligned(vh.mH, chosen[2].mH).mH)
