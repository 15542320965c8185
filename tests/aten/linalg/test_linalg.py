"""Residuals on hard matrices beside LAPACK's, failures, and loops."""

import functools
import math

import pytest
import torch
import torch.nn.functional as F
from torch import linalg
from torch._dispatch.python import enable_python_dispatcher

import decomps
from decomps.blocks import jacobi, jacobi_unrolled
from decomps.core import graphs
from decomps.core.entry import recording_declines
from decomps.testing.modes import Lowered
from tests.helpers import assert_same_step, compiled, leftovers

BATCH = 12


def widened(a):
    return a.to(torch.promote_types(a.dtype, torch.float64))


def normal(rows, columns, dtype):
    return widened(
        torch.randn(BATCH, rows, columns, dtype=torch.cfloat if dtype.is_complex else None)
    )


def with_singular_values(values, rows, dtype=torch.float64):
    u, v = (linalg.qr(normal(n, len(values), dtype))[0] for n in (rows, len(values)))
    return u * values @ v.mH


def hard_matrices(kind, rows, columns, dtype):
    limits, random = torch.finfo(dtype), normal(rows, columns, dtype)
    ladder = torch.linspace(0, 1, columns).double()
    with_values = functools.partial(with_singular_values, rows=rows, dtype=dtype)
    return {
        "random": lambda: random,
        "ill-conditioned": lambda: with_values((30 * limits.eps) ** ladder),
        "rank-deficient": lambda: with_values((ladder < 0.5).double()),
        "repeated": lambda: with_values(1 + (ladder < 0.5).double()),
        "nearly repeated": lambda: with_values(1 + 8 * limits.eps * ladder),
        "graded columns": lambda: random * 1e-12**ladder,
        "graded rows": lambda: random * 1e-12 ** torch.linspace(1, 0, rows)[:, None],
        "huge": lambda: random * limits.max**0.8,
        "tiny": lambda: random * limits.tiny**0.7,
        "whole": lambda: (
            random.real.round() + (1j * random.imag.round() if dtype.is_complex else 0)
        ),
    }[kind]()


def relative(difference, *scales):
    sizes = [t.abs().amax((-2, -1)).clamp(min=1e-300) for t in scales]
    return (difference.abs().amax((-2, -1)) / math.prod(sizes)).max()


def from_orthogonal(q):
    return relative(q.mH @ q - torch.eye(q.shape[-1]))


def symmetric(a):
    u, values, _ = linalg.svd(widened(a))
    return (u * (values * (-1) ** torch.arange(a.shape[-1]))[:, None] @ u.mH).to(a.dtype)


def definite(a, signs=1):
    u, values, _ = linalg.svd(widened(a))
    values = values + 100 * torch.finfo(a.dtype).eps * values[:, :1] + torch.finfo(a.dtype).tiny
    return (u * (values * signs)[:, None] @ u.mH).to(a.dtype)


def indefinite(a):
    return definite(a, (-1) ** torch.arange(a.shape[-1]))


def ones(a):
    return torch.ones_like(a[..., :1])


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
KINDS = ["random", "ill-conditioned", "rank-deficient", "repeated", "nearly repeated", "whole"]
KINDS += ["graded columns", "graded rows", "huge", "tiny"]


def lowered(op, *arguments, unroll=None):
    with Lowered(decomps.table(unroll=unroll)), recording_declines() as declined:
        result = op(*arguments)
    assert not declined
    return result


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
    monkeypatch.setattr(jacobi, "_MOST_SWEEPS", 1)
    monkeypatch.setattr(jacobi_unrolled, "_sweeps", lambda *_: 1)
    with pytest.raises(RuntimeError, match="failed to converge"):
        lowered(op, torch.randn(size, size))


def has_loop(graph):
    return any("while_loop" in str(node.target) for node in graph.graph.nodes)


def ctc(a):
    frames = a.shape[0]
    return F.ctc_loss(a[:, None].log_softmax(-1), a.new_ones(1, 2).long(), [frames], [2])


LOOPING = [linalg.inv, linalg.det, linalg.cholesky, linalg.qr, linalg.eigvalsh, linalg.svdvals, ctc]


@pytest.mark.slow
@pytest.mark.parametrize("op", LOOPING)
def test_loops_and_unrolling(op):
    def trace(size, **options):
        with recording_declines() as declined:
            return graphs.trace(op, [torch.eye(size)], decomps.table(**options)), declined

    assert not has_loop(trace(3)[0])
    small, large = trace(9)[0], trace(40)[0]
    assert has_loop(small) and len(small.graph.nodes) == len(large.graph.nodes)
    unrolled, declined = trace(5, unroll=5)
    assert not (has_loop(unrolled) or leftovers(unrolled) or declined)
    a = 0.1 * torch.randn(5, 5) + torch.eye(5)
    torch.testing.assert_close(unrolled(a), op(a))
    kept, declined = trace(6, unroll=5)
    assert not has_loop(kept) and leftovers(kept)
    assert "a loop of 6 steps, and unroll is 5" in " ".join(declined.values())


@pytest.mark.parametrize(
    "op", [torch.gcd, lambda a, b: torch.special.legendre_polynomial_p(a / 9, b)]
)
def test_a_loop_of_unknown_length_is_declined(op):
    a, b = torch.tensor([4, 6]), torch.tensor([2, 9])
    graph = graphs.trace(op, [a, b], decomps.table(unroll=8))
    assert not has_loop(graph)
    torch.testing.assert_close(graph(a, b), op(a, b))


@pytest.mark.parametrize(
    ("limit", "error"), [(True, TypeError), ("8", TypeError), (-1, ValueError)]
)
def test_a_bad_limit_is_refused(limit, error):
    with pytest.raises(error, match="unroll must"):
        decomps.table(unroll=limit)


@pytest.mark.slow
def test_a_gaussian_process_trains_with_symbolic_sizes():
    def likelihood(x, y, scale):
        kernel = (-((x - x.T) * scale).square()).exp() + 0.1 * torch.eye(x.shape[0])
        factor = linalg.cholesky(kernel)
        return (y * torch.cholesky_solve(y, factor)).sum() + 2 * factor.diagonal().log().sum()

    run, traced = compiled(likelihood, dynamic=True)
    for size in (6, 11):
        inputs = [torch.randn(shape, requires_grad=True) for shape in [(size, 1), (size, 1), (1,)]]
        assert_same_step(run, likelihood, inputs, rtol=1e-3, atol=1e-3)
    assert len(traced) == 2 and not leftovers(*traced)


@pytest.mark.parametrize("onesided", [True, False])
def test_the_short_time_fourier_transform_and_its_inverse_train(onesided):
    def filtered(signal, window, gain):
        spectrum = torch.stft(signal, 16, 4, window=window, onesided=onesided, return_complex=True)
        spectrum = torch.polar(spectrum.abs() * gain, spectrum.angle()).conj()
        return torch.istft(spectrum, 16, 4, window=window, onesided=onesided)

    inputs = [torch.randn(2, 64), torch.hann_window(16) + 0.1, torch.rand(1)]
    run, traced = compiled(filtered)
    assert_same_step(run, filtered, [t.requires_grad_() for t in inputs], rtol=1e-3, atol=1e-3)
    assert not leftovers(*traced)


@pytest.mark.parametrize("size", [3, 7])
def test_an_infinity_gives_nan_singular_values_in_its_own_matrix(size):
    a = torch.randn(2, size, size)
    a[0, 1, 0] = math.inf
    for op in (linalg.svdvals, linalg.pinv):
        got = lowered(op, a)
        assert got[0].isnan().all()
        torch.testing.assert_close(got[1], op(a[1]), rtol=1e-3, atol=1e-3)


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
