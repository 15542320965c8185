"""General eigenproblems beside LAPACK: residuals, order, the form of the results, and failures."""

import math

import pytest
import torch
from torch import linalg
from torch.testing import assert_close

import decomps
from decomps.blocks import schur
from decomps.core import graphs
from decomps.core.diagnostics import recording
from decomps.testing import assert_entry_matches_kernel
from metas.checks import LAPACK_DTYPES
from tests.graphs import default_table
from tests.helpers import compiled, exported, leftovers
from tests.ops.aten.linalg.matrices import BATCH, KINDS, hard_matrices, has_loop, lowered, relative

aten = torch.ops.aten
every_dtype = pytest.mark.parametrize("dtype", LAPACK_DTYPES, ids=str)


def eig(a):
    """The entry on the kernels of Core ATen, which is far quicker than under a dispatch mode."""
    return default_table()[aten.linalg_eig.default](a)


def eigvals(a):
    return default_table()[aten._linalg_eigvals.default](a)


def matrices(size, dtype):
    """By kind."""
    wide = torch.promote_types(dtype, torch.float64)
    random, eye = torch.randn(BATCH, size, size, dtype=wide), torch.eye(size, dtype=wide)
    q, shift = linalg.qr(random).Q, eye.roll(1, 1).triu()
    ladder, shuffles = torch.linspace(0, 1, size).double(), torch.rand(BATCH, size).argsort()
    found = {kind: hard_matrices(kind, size, size, dtype) for kind in KINDS} | {
        "defective": q @ (eye + shift) @ q.mH,
        "nilpotent": q @ shift @ q.mH,
        "Jordan": torch.stack([shift, shift.mT, eye + shift] * (BATCH // 3)),
        "upper": random.triu(),
        "lower": random.tril(),
        "sparse": random * (torch.rand(BATCH, size, size) < 1.5 / size),
        "permutation": eye[shuffles],
        "cycle": torch.stack([eye.roll(k, 0) for k in range(BATCH)]),
        "companion": torch.cat([random[:, :1], shift.mT[1:].expand(BATCH, -1, -1)], 1),
        "badly scaled": random * 1e12**ladder / 1e12 ** ladder[:, None],
        "graded": random * 1e-6**ladder * 1e-6 ** ladder[:, None],
        "Hermitian": random + random.mH,
        "skew": random - random.mH,
        "unitary": q,
        "constant": torch.arange(BATCH)[:, None, None] * torch.ones_like(random),
    }
    return {kind: a.to(dtype) for kind, a in found.items()}


def residual(a, values, vectors):
    a, values, vectors = (t.to(torch.complex128) for t in (a, values, vectors))
    return relative(a @ vectors - vectors * values[:, None], a)


def assert_has_lapack_s_form(a, values, vectors):
    assert_close(linalg.vector_norm(vectors, dim=-2), torch.ones_like(values.real))
    largest_real = torch.where(vectors.imag == 0, vectors.abs(), 0).amax(-2)
    assert_close(largest_real, vectors.abs().amax(-2))
    if not a.is_complex():
        columns, is_first, is_second = vectors.mT, values.imag > 0, values.imag < 0
        assert torch.equal(is_first.roll(1, -1), is_second) and not is_second[:, 0].any()
        assert torch.equal(values[is_first].conj(), values[is_second])
        assert torch.equal(columns[is_first].conj(), columns[is_second])
        assert not columns[values.imag == 0].imag.any()


@pytest.mark.slow
@every_dtype
@pytest.mark.parametrize("size", [2, 3, 4, 11])
def test_hard_matrices_are_within_ten_times_lapack_s_residual(size, dtype):
    kinds = matrices(size, dtype)
    a = torch.cat(list(kinds.values()))
    results = eig(a)
    assert_has_lapack_s_form(a, *results)
    ours, theirs = (
        [residual(*each) for each in zip(*(t.split(BATCH) for t in (a, *found)), strict=True)]
        for found in (results, linalg.eig(a))
    )
    floor = torch.finfo(dtype).eps / 2
    ratios = {k: float(x / max(y, floor)) for k, x, y in zip(kinds, ours, theirs, strict=True)}
    assert {kind: ratio for kind, ratio in ratios.items() if not ratio <= 10} == {}


@every_dtype
@pytest.mark.parametrize("size", [2, 3, 6, 12])
def test_the_order_is_lapack_s_unless_rounding_decides_it(size, dtype):
    a = torch.randn(200, size, size, dtype=dtype)
    is_same = (eigvals(a) - linalg.eigvals(a)).abs().amax(-1) < 1e-3
    assert is_same.sum() >= 194


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("size", [2, 5])
def test_balancing_gives_lapack_s_order_and_accuracy(size, dtype):
    kinds = matrices(size, dtype)
    for kind in ("upper", "lower", "Jordan"):
        assert torch.equal(eigvals(kinds[kind]), linalg.eigvals(kinds[kind])), kind
    for kind in ("badly scaled", "graded"):
        got, want = eigvals(kinds[kind]), linalg.eigvals(kinds[kind])
        places = (want[:, :, None] - got[:, None]).abs().argmin(-1)
        assert_close(got.gather(-1, places), want, rtol=1e-9, atol=0)
        # LAPACK's own order of two tiny eigenvalues can change with the processor.
        assert (places != torch.arange(size)).any(-1).sum() <= 1


def test_a_tie_between_shifts_goes_as_in_lapack():
    a = torch.tensor([[0, 1, 0, 0], [1, 0, 0.01, 0], [0, -0.01, 0, 1], [0, 0, 1, 0]]).double()
    assert_close(eigvals(a), linalg.eigvals(a))


def test_noise_between_equal_eigenvalues_leaves_their_vectors_apart():
    a = torch.tensor([[0, 1e-8, 1], [0, 0, 1], [0, 0, 2]])
    assert linalg.svdvals(eig(a)[1])[-1] > 0.1


def test_small_eigenvalues_survive_beside_large_ones():
    for a in (torch.tensor([1e20, 1e-20, 1]).diag(), torch.tensor([[1, 1e30], [1e-30, 2]])):
        assert_close(eigvals(a), linalg.eigvals(a.double()).cfloat(), rtol=1e-6, atol=0)


def test_a_matrix_does_not_depend_on_its_batch():
    a = torch.cat([each[:1] for each in matrices(5, torch.float32).values()])
    values = eigvals(a)
    assert torch.equal(values, eig(a)[0])
    for i in range(0, len(a), 4):
        assert torch.equal(values[i], eigvals(a[i]))


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("size", [2, 4])
def test_a_value_that_is_not_finite_raises_or_spoils_its_own_matrix(size, bad):
    a = torch.randn(2, size, size)
    a[0, 1, 0] = bad
    for op in (linalg.eig, eig):
        with pytest.raises(RuntimeError, match="should not contain infs or NaNs"):
            op(a)
    values = decomps.lower(exported(linalg.eigvals, a)).module()(a) if size == 2 else eigvals(a)
    assert values[0].isnan().all()
    assert_close(values[1], linalg.eigvals(a[1]))


def test_an_iteration_that_stops_early_raises_and_without_checks_gives_nan(monkeypatch):
    monkeypatch.setattr(schur, "_SWEEPS_PER_ROW", 1)
    a = torch.stack([torch.eye(4).roll(1, 0), torch.eye(4)])  # a cycle needs an exceptional shift
    with pytest.raises(linalg.LinAlgError, match="failed to converge"):
        lowered(linalg.eigvals, a)
    monkeypatch.setattr("decomps.ops.aten.linalg.eig.linalg_error_if_any", lambda *_: None)
    for result in eig(a):
        assert result[0].isnan().all() and result[1].isfinite().all()


def test_without_loops_only_the_closed_form_is_served():
    table = decomps.table(unroll=8)
    with recording() as diagnostics:
        small, large = (graphs.trace(linalg.eig, [torch.eye(n)], table) for n in (2, 3))
    assert not (has_loop(small) or leftovers(small) or has_loop(large))
    assert leftovers(large) == {"aten.linalg_eig.default"}
    assert "above 2 by 2 it needs a loop" in str(diagnostics.declined[aten.linalg_eig.default])


def test_any_order_phase_and_basis_is_right():
    basis = torch.randn(4, 4, dtype=torch.complex128)
    a = basis * torch.tensor([1, 1, 2, 3j]) @ basis.inverse()

    def entry(_):
        return torch.tensor([3j, 2, 1, 1]).to(a), 1j * (basis / basis.norm(dim=0)).flip(1)

    assert_entry_matches_kernel(aten.linalg_eig.default, entry, a)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda w, v: (w.flip(0), v),
        lambda w, v: (w, 1.01 * v),
        lambda w, v: (w[[0, 1, 2, 2]], v[:, [0, 1, 2, 2]]),
        lambda w, v: (w, v[:, [0, 0, 2, 3]]),
        lambda w, v: (w * 1.001, v),
    ],
    ids=["values alone in another order", "length", "a pair twice", "no basis", "values"],
)
def test_that_freedom_excuses_no_wrong_result(spoil):
    a = torch.block_diag(torch.eye(2), torch.tensor([[2.0, 1], [0, 3]]))
    with pytest.raises(AssertionError, match="values differ"):
        assert_entry_matches_kernel(aten.linalg_eig.default, lambda a: spoil(*linalg.eig(a)), a)


@pytest.mark.slow
@pytest.mark.parametrize("factorise", [torch.linalg.eig, torch.linalg.eigh])
def test_a_loss_that_depends_on_the_phase_has_no_gradient(factorise):
    def loss(matrix, share):
        vectors = factorise(matrix)[1]
        return vectors.abs().sum() + share * vectors.imag.sum()

    matrix = torch.randn(2, 2, dtype=torch.complex128, requires_grad=True)
    run, _ = compiled(loss)
    none, some = torch.tensor(0.0), torch.tensor(1.0)
    torch.testing.assert_close(*(torch.autograd.grad(f(matrix, none), matrix) for f in (run, loss)))
    for function in (loss, run):
        with pytest.raises(RuntimeError, match=r"phase|ill-defined"):
            function(matrix, some).backward()
