"""Residuals on hard matrices beside LAPACK's, and failures."""

import math

import pytest
import torch
from torch import linalg
from torch._dispatch.python import enable_python_dispatcher

import decomps
from decomps.blocks import jacobi, jacobi_unrolled
from tests.helpers import assert_same_step, compiled, leftovers
from tests.ops.aten.linalg.matrices import (
    BATCH,
    KINDS,
    definite,
    from_orthogonal,
    hard_matrices,
    indefinite,
    lowered,
    ones,
    relative,
    symmetric,
    widened,
    with_singular_values,
)

# For each: whether it takes tall matrices, how to prepare one, the op, and its residuals.
PROBLEMS = {
    "lu": (True, torch.clone, linalg.lu, lambda a, p, lo, up: [relative(p @ lo @ up - a, a)]),
    "cholesky": (
        False,
        definite,
        lambda a: [linalg.cholesky(a)],
        lambda a, lo: [relative(lo @ lo.mH - a, a)],
    ),
    "solve": (
        False,
        definite,
        lambda a: [linalg.solve(a.flip(-1), ones(a))],
        lambda a, x: [relative(a.flip(-1) @ x - 1, a, x)],
    ),
    "ldl": (
        False,
        indefinite,
        lambda a: [
            linalg.ldl_solve(*linalg.ldl_factor(a, hermitian=True), ones(a), hermitian=True)
        ],
        lambda a, x: [relative(a @ x - 1, a, x)],
    ),
    "inv": (
        False,
        definite,
        lambda a: [linalg.inv(a)],
        lambda a, x: [relative(a @ x - torch.eye(a.shape[-1]), a, x)],
    ),
    "qr": (
        True,
        torch.clone,
        lambda a: linalg.qr(a, "complete"),
        lambda a, q, r: [relative(q @ r - a, a), from_orthogonal(q)],
    ),
    "eigh": (
        False,
        symmetric,
        linalg.eigh,
        lambda a, w, v: [relative(a @ v - v * w[:, None], a), from_orthogonal(v)],
    ),
    "svd": (
        True,
        torch.clone,
        lambda a: linalg.svd(a, full_matrices=False),
        lambda a, u, s, vh: [relative(u * s[:, None] @ vh - a, a), *map(from_orthogonal, (u, vh))],
    ),
}
KINDS += ["graded columns", "graded rows", "huge", "tiny"]


def residual_ratios(name, size, dtype, unroll=None):
    """Ours over LAPACK's. A residual below half an eps is luck, and counts as half an eps."""
    takes_tall, prepare, op, residuals = PROBLEMS[name]
    rows = size + 3 * (takes_tall and size % 2)
    a = torch.cat([prepare(hard_matrices(k, rows, size, dtype).to(dtype)) for k in KINDS])
    ours, theirs = (
        zip(*(widened(t).split(BATCH) for t in (a, *results)), strict=True)
        for results in (lowered(op, a, unroll=unroll), op(a))
    )
    floor = torch.finfo(dtype).eps / 2
    return {
        (kind, i): float(got / max(want, floor))
        for kind, *both in zip(KINDS, ours, theirs, strict=True)
        for i, (got, want) in enumerate(zip(*(residuals(*each) for each in both), strict=True))
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize(("size", "unroll"), [(2, None), (3, None), (4, None), (8, 8), (21, None)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_residuals_are_within_ten_times_lapack_s(name, size, unroll, dtype):
    ratios = residual_ratios(name, size, dtype, unroll)
    assert {key: ratio for key, ratio in ratios.items() if not ratio <= 10} == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["eigh", "svd", "ldl"])
@pytest.mark.parametrize(("size", "unroll"), [(2, None), (4, None), (7, None)])
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
def test_complex_residuals_are_within_ten_times_lapack_s(name, size, unroll, dtype):
    ratios = residual_ratios(name, size, dtype, unroll)
    assert {key: ratio for key, ratio in ratios.items() if not ratio <= 10} == {}


@pytest.mark.parametrize(
    "vectors",
    [
        lambda a: linalg.eigh(a[:3]).eigenvectors,
        lambda a: linalg.eigh(a[:3], "U").eigenvectors,
        lambda a: linalg.svd(a, False).U,
        lambda a: linalg.svd(a.mT, False).U,
    ],
    ids=["lower", "upper", "tall", "wide"],
)
def test_complex_vectors_are_lapack_s_but_for_their_signs(vectors):
    a = torch.randn(4, 3, dtype=torch.complex128)
    torch.testing.assert_close(lowered(vectors, a) ** 2, vectors(a) ** 2)


@pytest.mark.parametrize("shape", [(2, 2), (2, 3, 2), (2, 3)])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(
    "loss",
    [
        lambda u, s, vh: s,
        lambda u, s, vh: u[..., :2].abs(),
        lambda u, s, vh: vh[..., :2, :].abs(),
        lambda u, s, vh: u[..., :2] * s[..., None, :].log() @ vh[..., :2, :],
    ],
    ids=["s", "u", "vh", "all"],
)
def test_the_traced_gradient_of_a_complex_svd(loss, full, shape):
    def step(a):
        return loss(*linalg.svd(a, full))

    def as_traced(a):
        with enable_python_dispatcher():
            result = linalg.svd(a, full)
        assert result.S.grad_fn.name() == "_linalg_svd"
        return loss(*result)

    a = torch.randn(shape, dtype=torch.complex128, requires_grad=True)
    assert_same_step(as_traced, step, [a])


def test_a_loss_that_depends_on_the_phase_of_singular_vectors_raises():
    def loss(a):
        return linalg.svd(a).U.imag.sum()

    a = torch.randn(2, 2, dtype=torch.complex128, requires_grad=True)
    for run in (loss, compiled(loss)[0]):
        with pytest.raises(RuntimeError, match=r"phase|e\^\{i phi"):
            run(a).backward()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rank-deficient", "repeated", "huge", "tiny"])
@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize(("rank", "dtype"), [(6, torch.float64), (3, torch.complex128)], ids=str)
def test_the_shortest_solution(kind, wide, rank, dtype):
    a = hard_matrices(kind, rank + 3, rank, dtype)
    a = a.mT if wide else a
    for op in (
        lambda a: linalg.pinv(a, rtol=1e-10),
        lambda a: linalg.lstsq(a, ones(a), 1e-10, driver="gelsd").solution,
    ):
        assert relative(lowered(op, a) - op(a), op(a)) < 1e-13


def test_least_squares_does_not_square_the_condition():
    a, x = with_singular_values(torch.logspace(0, -10, 6).double(), 12), torch.ones(6, 1).double()
    for driver in ("gels", "gelsy"):
        got = lowered(lambda a, b, d=driver: linalg.lstsq(a, b, driver=d).solution, a, a @ x)
        assert relative(got - x) < 1e-4


@pytest.mark.parametrize("scale", [0, 1e-8, 1, 30, 1e4])
@pytest.mark.parametrize("size", [3, 11])
def test_matrix_exp(scale, size):
    a = scale * torch.randn(BATCH, size, size)
    a = a if scale <= 1 else a - a.mT
    exact = linalg.matrix_exp(a.double())
    ours, eager = (
        relative(x - exact, exact) for x in (lowered(torch.matrix_exp, a), a.matrix_exp())
    )
    assert ours <= 10 * max(eager, torch.finfo().eps)


@pytest.mark.parametrize("size", [3, 7])
def test_pivots_and_info_are_lapack_s(size):
    a = torch.randn(5, size, size)
    a[1, :, 1], a[2], a[3] = 0, 1, torch.eye(size).flip(0)
    torch.testing.assert_close(lowered(linalg.lu_factor_ex, a), linalg.lu_factor_ex(a))
    torch.testing.assert_close(lowered(linalg.slogdet, a), linalg.slogdet(a))
    torch.testing.assert_close(lowered(torch.geqrf, a[[0, 1, 3]]), torch.geqrf(a[[0, 1, 3]]))
    for op in (linalg.cholesky_ex, linalg.inv_ex):
        assert torch.equal(lowered(op, a).info, op(a).info)


@pytest.mark.slow
@pytest.mark.parametrize("size", [3, 6])
@pytest.mark.parametrize(
    ("op", "fill", "message"),
    [
        (linalg.inv, 1, "singular"),
        (lambda a: linalg.solve(a, a), 1, "singular"),
        (linalg.cholesky, 1, "not positive-definite"),
        (linalg.cholesky, math.nan, "not positive-definite"),
        (linalg.svdvals, math.nan, "failed to converge"),
    ],
)
def test_failures_raise_as_in_eager(op, fill, message, size):
    a = torch.full((size, size), float(fill))
    run, traced = compiled(op)
    for each in (op, run):
        with pytest.raises(linalg.LinAlgError, match=message):
            each(a)
    assert not leftovers(*traced)


def test_an_exported_program_raises_too():
    class Inverse(torch.nn.Module):
        def forward(self, a):
            return linalg.inv(a)

    a = torch.randn(5, 5)
    program = decomps.lower(torch.export.export(Inverse(), (a,)))
    assert not leftovers(program.graph_module)
    torch.testing.assert_close(program.module()(a), linalg.inv(a), rtol=1e-3, atol=1e-4)
    with pytest.raises(linalg.LinAlgError, match="singular"):
        program.module()(torch.ones(5, 5))


@pytest.mark.parametrize("op", [linalg.eigh, linalg.svd])
@pytest.mark.parametrize("size", [4, 9])
def test_an_iteration_that_stops_early_raises(op, size, monkeypatch):
    monkeypatch.setattr(jacobi, "_MAX_SWEEPS", 1)
    monkeypatch.setattr(jacobi_unrolled, "_sweeps", lambda *_: 1)
    with pytest.raises(RuntimeError, match="failed to converge"):
        lowered(op, torch.randn(size, size))


@pytest.mark.parametrize("size", [3, 7])
def test_an_infinity_gives_nan_singular_values_in_its_own_matrix(size):
    a = torch.randn(2, size, size)
    a[0, 1, 0] = math.inf
    for op in (linalg.svdvals, linalg.pinv):
        got = lowered(op, a)
        assert got[0].isnan().all()
        torch.testing.assert_close(got[1], op(a[1]), rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "op",
    [
        linalg.pinv,
        lambda a: linalg.pinv(a.mH @ a, hermitian=True),
        lambda a: linalg.lstsq(a, a.conj(), driver="gelsd").solution,
        lambda a: linalg.lstsq(a.mT, a[:3], driver="gels").solution,
        lambda a: (lambda u, s, vh: u * s @ vh)(*linalg.svd(a.mT, False)),
        lambda a: (lambda w, v: v * w @ v.mH)(*linalg.eigh(a.mH @ a)),
    ],
    ids=["pinv", "hermitian", "lstsq", "gels", "svd", "eigh"],
)
def test_complex_results_are_right_on_the_first_compiled_call(op):
    """That call runs in a dispatch mode of torch's, where a kernel loses its own conjugations."""
    a = torch.randn(5, 3, dtype=torch.complex128)
    torch.testing.assert_close(compiled(op)[0](a), op(a))


def test_any_basis_for_the_null_space_of_a_tall_matrix_is_right():
    left, right = (torch.linalg.qr(torch.randn(2, n, 2).double()).Q for n in (50, 3))
    svd = torch.ops.aten._linalg_svd.default
    decomps.testing.assert_entry_matches_kernel(svd, decomps.table()[svd], left @ right.mT)
