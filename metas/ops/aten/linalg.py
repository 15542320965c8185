"""Linear algebra."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from metas import checks
from metas.autograd import needs_gradient
from metas.checks import Size, guard_or_false, require
from metas.compat.tracing import uses_decomps_table
from metas.outputs import Meta, empty_in_order, on_cpu, unbacked_size
from metas.registry import derivative, gradient_check, meta

Pair = tuple[Tensor, Tensor]


def _column_major(like: Tensor, shape: Sequence[Size]) -> Tensor:
    rank = len(shape)
    return empty_in_order(like, shape, [*range(rank - 2), rank - 1, rank - 2])


@meta("aten.geqrf")
def geqrf(self: Tensor) -> Pair:
    require(self.ndim >= 2, "self must be at least 2-D")
    checks.kernel_dtype("self", self, checks.LAPACK_DTYPES)
    reflectors = torch.sym_min(*self.shape[-2:])
    return _column_major(self, self.shape), self.new_empty((*self.shape[:-2], reflectors))


@meta("aten.linalg_lstsq")
def lstsq(
    self: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> tuple[Tensor, ...]:
    require(self.ndim >= 2, "self must be at least 2-D")
    checks.rank("b", b, self.ndim - 1, self.ndim)
    checks.same_dtype(self=self, b=b)
    driver = (driver or ("gelsy" if on_cpu(self) else "gels")).lower()
    checks.one_of("driver", driver, ("gels", "gelsy", "gelsd", "gelss"))
    rows, columns = self.shape[-2:]
    is_vector = b.ndim == self.ndim - 1
    b = b.unsqueeze(-1) if is_vector else b
    require(b.shape[-2] == rows, "b must have as many rows as self")
    batch, sides = checks.broadcast(self=self.shape[:-2], b=b.shape[:-2]), b.shape[-1]

    # LAPACK overwrites a buffer that is tall enough for b and for the solution.
    buffer = _column_major(b, (*batch, torch.sym_max(rows, columns), sides))
    solution = buffer.narrow(-2, 0, columns)
    real = self.dtype.to_real()
    residuals: Sequence[Size] = (0,)
    if driver != "gelsy" and guard_or_false(rows > columns):
        # With these drivers, a rank-deficient matrix has no residuals.
        is_known = driver == "gels" or self.device.type == "meta"
        residuals = (
            (*batch, sides)
            if is_known
            else [unbacked_size("the residuals") for _ in (*batch, sides)]
        )
    singular = (*batch, torch.sym_min(rows, columns)) if driver in ("gelsd", "gelss") else (0,)
    return (
        solution.squeeze(-1) if is_vector else solution,
        self.new_empty(residuals, dtype=real),
        self.new_empty((0,) if driver == "gels" else batch, dtype=torch.int64),
        self.new_empty(singular, dtype=real),
    )


@derivative(
    "aten.linalg_lstsq",
    saves=("self", "b", "output"),
    constant_outputs=(2, 3),
    materialize_grads=False,
    replaces="the backward cannot take a symbolic size",
)
def lstsq_gradient(grads: Sequence[Tensor | None], call: SimpleNamespace) -> dict[str, Tensor]:
    """The gradients of x = pinv(a) b (Golub and Pereyra, 1973), and of the squared residuals."""
    (grad_x, grad_squares), a, b, x = grads[:2], call.self, call.b, call.output[0]
    is_vector = b.ndim == a.ndim - 1
    if is_vector:
        b, x = b[..., None], x[..., None]
    if grad_x is not None:  # as in eager, the gradient takes no notice of rcond
        inverse = torch.linalg.pinv(a)
        x = inverse @ b
    residual = b - a @ x
    grad_a, grad_b = torch.zeros_like(a), torch.zeros_like(residual)
    if grad_squares is not None:
        # The residuals are empty where a matrix is rank-deficient.
        zeros = torch.zeros_like(residual.sum(-2), dtype=grad_squares.dtype)
        padded = torch.cat([grad_squares.flatten(), zeros.flatten()])
        weights = padded[torch.arange(zeros.numel(), device=a.device).view(zeros.shape)]
        grad_b = 2 * weights[..., None, :] * residual
    if grad_x is not None:
        grad_x = grad_x[..., None] if is_vector else grad_x
        back_projected = inverse.mH @ grad_x
        grad_a = (
            residual @ (inverse @ back_projected).mH
            + inverse.mH @ x @ (grad_x - a.mH @ back_projected).mH
        )
        grad_b = grad_b + back_projected
    return {"self": grad_a - grad_b @ x.mH, "b": grad_b[..., 0] if is_vector else grad_b}


def _is_complex_with_gradient(A: Tensor, *_args: Any, **_kwargs: Any) -> bool:
    return A.is_complex() and needs_gradient(A)


@derivative(
    "aten._linalg_svd",
    saves=("output",),
    when=_is_complex_with_gradient,
    materialize_grads=False,
    replaces="for complex vectors, the backward reads a tensor to check the phases",
)
def svd_gradient(grads: Sequence[Tensor | None], call: SimpleNamespace) -> dict[str, Tensor]:
    """The gradient of A = U S V^H. As in eager, a loss that depends on the free phases raises."""
    (grad_u, grad_s, grad_vh), (u, s, vh) = grads, call.output
    require(call.compute_uv, "the gradient needs compute_uv=True")
    rank = s.shape[-1]
    u, v = u.narrow(-1, 0, rank), vh.mH.narrow(-1, 0, rank)
    across, down = s[..., None, :], s[..., None]
    grad_s = torch.zeros_like(s) if grad_s is None else grad_s
    if grad_u is None and grad_vh is None:
        return {"A": (u * grad_s[..., None, :]) @ v.mH}
    grad_u = torch.zeros_like(u) if grad_u is None else grad_u.narrow(-1, 0, rank)
    grad_v = torch.zeros_like(v) if grad_vh is None else grad_vh.mH.narrow(-1, 0, rank)
    left, right = u.mH @ grad_u, v.mH @ grad_v
    skew_u, skew_v = left - left.mH, right - right.mH
    phase_u, phase_v = (torch.view_as_real(t.diagonal(0, -2, -1))[..., 1] for t in (skew_u, skew_v))
    torch.ops.aten._assert_async.msg(
        ((phase_u + phase_v).abs() <= 0.01 * (1 + phase_v.abs())).all(),
        checks.message("the loss depends on the phase of the singular vectors, which is free"),
    )
    index = torch.arange(rank, device=s.device)
    is_diagonal = index[:, None] == index
    gaps = torch.where(is_diagonal, 1, across * across - down * down)
    # A loss that sees only U or only V cannot depend on their common phase.
    sees_both = grads[0] is not None and grads[2] is not None
    middle = grad_s[..., None] + skew_u / (2 * down) if sees_both else grad_s[..., None]
    grad = u @ torch.where(is_diagonal, middle, (skew_u * across + down * skew_v) / gaps) @ v.mH
    if guard_or_false(u.shape[-2] > rank) and grads[0] is not None:
        grad = grad + ((grad_u - u @ left) / across) @ v.mH
    if guard_or_false(v.shape[-2] > rank) and grads[2] is not None:
        grad = grad + u @ ((grad_v - v @ right) / across).mH
    return {"A": grad}


@meta("aten._compute_linear_combination")
def linear_combination(input: Tensor, coefficients: Tensor) -> Tensor:
    return input.new_empty((coefficients.shape[0], *input.shape[1:]))


@meta("aten.addr.default", replaces="promotes dtypes otherwise than the kernel")
def addr(
    self: Tensor, vec1: Tensor, vec2: Tensor, *, beta: complex = 1, alpha: complex = 1
) -> Tensor:
    checks.rank("vec1", vec1, 1)
    checks.rank("vec2", vec2, 1)
    product = vec1[:, None] * vec2
    result = self.expand(product.shape) * product
    for name, factor in (("beta", beta), ("alpha", alpha)):
        fits = (
            result.dtype == torch.bool
            if isinstance(factor, bool)
            else isinstance(factor, int) or result.dtype in checks.INEXACT
        )
        require(fits, "{} = {} does not fit a result of {}", name, factor, result.dtype)
    return result


@meta("aten.mm.default", wraps=True, replaces="accepts matrices of different dtypes")
def mm(torch_meta: Meta, self: Tensor, mat2: Tensor) -> Tensor:
    checks.same_dtype(self=self, mat2=mat2)
    return torch_meta(self, mat2)


def _has_complex_vectors(matrix: Tensor, _triangle: str = "L", compute_v: bool = True) -> bool:
    return matrix.is_complex() and compute_v and uses_decomps_table()


_UNCHECKED_PHASE = "leaves the check of the phase out of a trace"


@gradient_check("aten.linalg_eig.default", when=uses_decomps_table, replaces=_UNCHECKED_PHASE)
@gradient_check("aten._linalg_eigh.default", when=_has_complex_vectors, replaces=_UNCHECKED_PHASE)
def check_phase_invariance(grad: Tensor, vectors: Tensor) -> None:
    """Im(v^H grad) is the derivative by the phase of v, which is arbitrary. Eager allows 0.01."""
    real, imag = torch.view_as_real(vectors).unbind(-1)
    grad_real, grad_imag = torch.view_as_real(grad.resolve_conj()).unbind(-1)
    by_phase = (real * grad_imag - imag * grad_real).sum(-2)
    text = "the loss depends on the phase of the eigenvectors, so it has no gradient"
    checks.raise_if_any(~(by_phase.abs() <= 1e-2), text)
