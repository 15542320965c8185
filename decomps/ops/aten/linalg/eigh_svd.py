"""Eigenvalues of Hermitian matrices, singular values, and least squares."""

import torch
from torch import Tensor

from decomps.blocks import jacobi
from decomps.blocks.data_dependent import linalg_error_if_any, read_size
from decomps.blocks.indexing import scalar
from decomps.blocks.matrices import (
    adjoint,
    binary_scale,
    column_norms,
    diagonal,
    from_lower,
    identity,
    in_any_part,
    is_not_finite,
    orientation,
    real_part,
    row_and_column,
    take_columns,
    with_batch_of,
)
from decomps.core.registry import decomposition
from metas.checks import LAPACK_DTYPES, guard_or_false
from metas.outputs import on_cpu

aten = torch.ops.aten
Triple = tuple[Tensor, Tensor, Tensor]


def _scaled(matrix: Tensor) -> tuple[Tensor, Tensor]:
    linalg_error_if_any(
        is_not_finite(matrix), "failed to converge: the input has non-finite values"
    )
    scale = binary_scale(matrix, -2, -1)
    return matrix / scale, scale[..., 0]


def _require_diagonal(matrix: Tensor, bound: Tensor) -> None:
    """What is left off the diagonal is dropped, so it must be mere rounding."""
    row, column = row_and_column(matrix)
    limit = 16 * torch.finfo(matrix.dtype).eps * bound
    linalg_error_if_any(
        (row != column) & (matrix.abs() > limit), "the algorithm failed to converge"
    )


@decomposition("aten._linalg_eigh", dtypes=LAPACK_DTYPES)
def eigh(A: Tensor, UPLO: str = "L", compute_v: bool = True) -> tuple[Tensor, Tensor]:
    """Jacobi rotations on the named triangle. The signs of the vectors are not LAPACK's."""
    size = A.shape[-1]
    jacobi.decline_unless_supported(size, A.dtype)
    if guard_or_false(A.numel() == 0):
        return real_part(diagonal(A)), A if compute_v else A.new_empty(0)
    is_lower = UPLO.upper() == "L"
    hermitian, scale = _scaled(from_lower(A if is_lower else adjoint(A)))
    rotated, *vectors = jacobi.diagonalise(hermitian, *[identity(A, size, size)] * compute_v)
    _require_diagonal(rotated, rotated.abs().amax((-2, -1), keepdim=True))
    # Scaled first, as IREE cannot gather from a strided view such as the real part.
    values, order = (real_part(diagonal(rotated)) * scale).sort(-1)
    if not compute_v:
        return values, A.new_empty(0)
    ordered = take_columns(vectors[0], order)
    return values, ordered * orientation(ordered, 0 if is_lower else -1)


def _tall_svd(a: Tensor, full_matrices: bool, compute_uv: bool) -> Triple:
    size = a.shape[-1]
    # As in LAPACK, an infinity gives NaN, so that a loss scaler can see the overflow.
    is_infinite = in_any_part(torch.isinf, a)
    overflows = is_infinite.any(-1, keepdim=True).any(-2, keepdim=True)
    scaled, scale = _scaled(torch.where(is_infinite, 0, a))
    scale = torch.where(overflows[..., 0], torch.nan, scale)
    rotated, *right = jacobi.orthogonalise(scaled, *[identity(a, size, size)] * compute_uv)
    values, order = column_norms(rotated)[..., 0, :].sort(-1, descending=True)
    rotated, lengths = take_columns(rotated, order), values[..., None, :]
    # This Gram matrix is only a check. The rounding errors of its sums grow with the height.
    height = scalar(a.shape[-2], values).sqrt()
    longer = torch.maximum(lengths, lengths.mT) * lengths[..., :1]
    _require_diagonal(adjoint(rotated) @ rotated, longer * height.clamp(min=4) / 4)
    if not compute_uv:
        return a.new_empty(0), values * scale, a.new_empty(0)
    # Dividing the columns by their norms would give no basis for a rank-deficient matrix.
    left, r = aten.linalg_qr(rotated, "complete" if full_matrices else "reduced")
    vectors = take_columns(right[0], order)
    vectors = torch.where(real_part(diagonal(r))[..., None, :] < 0, -vectors, vectors)
    left, vectors = (torch.where(overflows, torch.nan, t) for t in (left, vectors))
    return left, values * scale, vectors


@decomposition("aten._linalg_svd", dtypes=LAPACK_DTYPES)
def svd(
    A: Tensor, full_matrices: bool = False, compute_uv: bool = True, *, driver: str | None = None
) -> Triple:
    """One-sided Jacobi rotations. The signs of the vectors are not LAPACK's."""
    rows, columns = A.shape[-2:]
    is_wide = guard_or_false(rows < columns)
    rank = rows if is_wide else columns
    jacobi.decline_unless_supported(rank, A.dtype)
    if guard_or_false(A.numel() == 0):
        u, v = (identity(A, n, n if full_matrices else rank) for n in (rows, columns))
        u, vh = (u, v.mT) if compute_uv else (A.new_empty(0), A.new_empty(0))
        return u, real_part(diagonal(A)), vh
    u, values, v = _tall_svd(adjoint(A) if is_wide else A, full_matrices, compute_uv)
    u, v = (v, u) if is_wide else (u, v)
    if not compute_uv:
        return A.new_empty(0), values, A.new_empty(0)
    signs = orientation((u if is_wide and A.is_complex() else v).narrow(-1, 0, rank))
    u, v = (t * torch.constant_pad_nd(signs, (0, t.shape[-1] - rank), 1) for t in (u, v))
    return u, values, adjoint(v)


def _inverses(values: Tensor, absolute: Tensor | float, relative: Tensor) -> Tensor:
    """1 / value; 0 for the values that count as 0."""
    sizes = values.abs()
    largest = torch.constant_pad_nd(sizes, (0, 1)).amax(-1)
    cutoff = (relative * largest).clamp(min=absolute)  # type: ignore[arg-type]
    return torch.where(sizes > cutoff[..., None], 1 / values, 0)


def _default_cutoff(a: Tensor) -> Tensor:
    return torch.finfo(a.dtype).eps * scalar(torch.sym_max(*a.shape[-2:]), a, a.dtype.to_real())


@decomposition("aten.linalg_pinv.atol_rtol_tensor", dtypes=LAPACK_DTYPES)
def pinv(
    self: Tensor, *, atol: Tensor | None = None, rtol: Tensor | None = None, hermitian: bool = False
) -> Tensor:
    """V S^-1 U^H, over the singular values above max(atol, rtol s_max)."""
    if rtol is None:
        rtol = _default_cutoff(self)
        rtol = rtol if atol is None else torch.where(atol > 0, 0, rtol)
    if hermitian:
        values, u = aten._linalg_eigh(self)
        vh = adjoint(u)
    else:
        u, values, vh = aten._linalg_svd(self)
    absolute = 0.0 if atol is None else atol.to(values.dtype)
    return (
        adjoint(vh) * _inverses(values, absolute, rtol.to(values.dtype))[..., None, :]
    ) @ adjoint(u)


def _full_rank_solution(a: Tensor, b: Tensor) -> Tensor:
    is_wide = guard_or_false(a.shape[-2] < a.shape[-1])
    q, r = aten.linalg_qr(adjoint(a) if is_wide else a)
    linalg_error_if_any(diagonal(r) == 0, "the input matrix does not have full rank")
    if is_wide:
        return q @ aten.linalg_solve_triangular(adjoint(r), b, upper=False)
    return aten.linalg_solve_triangular(r, adjoint(q) @ b, upper=True)


@decomposition("aten.linalg_lstsq", dtypes=LAPACK_DTYPES)
def lstsq(
    self: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> tuple[Tensor, ...]:
    """By QR for "gels". Else the shortest solution, from the singular values above the cutoff."""
    driver = (driver or ("gelsy" if on_cpu(self) else "gels")).lower()
    is_vector, nothing = b.ndim == self.ndim - 1, self.new_empty(0)
    has_residuals = driver != "gelsy" and guard_or_false(self.shape[-2] > self.shape[-1])
    b = b[..., None] if is_vector else b
    rank = values = nothing
    if driver == "gels":
        solution = _full_rank_solution(self, b)
    else:
        u, values, vh = aten._linalg_svd(with_batch_of(b, self))
        cutoff = _default_cutoff(self) if rcond is None else scalar(rcond, values)
        # LAPACK takes a negative cutoff for the unit roundoff.
        cutoff = torch.where(cutoff < 0, torch.finfo(self.dtype).eps / 2, cutoff)
        inverses = _inverses(values, 0.0, cutoff)
        solution, rank = (
            adjoint(vh) @ (inverses[..., None] * (adjoint(u) @ b)),
            (inverses != 0).sum(-1),
        )
    residuals = (b - self @ solution).abs().square().sum(-2) if has_residuals else nothing
    if has_residuals and driver != "gels":  # there are none unless every rank is full
        is_full = (rank == self.shape[-1]).all()
        for dim, size in enumerate(residuals.shape):
            kept = torch.arange(read_size(is_full * size, size), device=self.device)
            residuals = residuals.index_select(dim, kept)
    values = nothing if driver == "gelsy" else values
    return solution[..., 0] if is_vector else solution, residuals, rank, values
