"""The samplers against the exact distribution functions, with fixed seeds."""

import math

import mpmath as mp
import pytest
import torch
from torch import distributions as D
from torch import nn

import decomps
from decomps.ops.aten.random import counts, gamma
from decomps.testing.modes import Lowered
from tests.graphs import default_table
from tests.helpers import exported, leftovers
from tests.runtimes.running import every_runtime, results_on
from tests.training.test_random import correlation, draws
from tests.training.twins import sgd

N = 100_000
both_dtypes = pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.slow)], ids=str
)
LEVELS = (0.001, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 0.999)


def lowered(function, *parameters, dtype=torch.float32, count=N):
    torch.manual_seed(0)
    tensors = [torch.tensor(each, dtype=dtype) for each in parameters]
    tensors = [each.expand(count, *each.shape) for each in tensors]
    with Lowered(default_table()) as mode:
        drawn = function(*tensors)
    assert torch.ops.aten.rand.default in mode.executed
    return drawn


def mass_below(log_density, end, mode, spread):
    """mpmath's incomplete functions do not converge for the largest parameters."""
    steps = [mode + spread * z for z in range(-12, 13, 2)]
    return mp.quad(lambda t: mp.exp(log_density(t)), [*(t for t in steps if t < end), end])


@mp.workdps(30)
def gamma_cdf(a, x):
    if a < 1000:
        return mp.gammainc(a, 0, x, regularized=True)
    a, scale = mp.mpf(a), mp.loggamma(a)
    return mass_below(lambda t: (a - 1) * mp.log(t) - t - scale, x, a, mp.sqrt(a))


@mp.workdps(30)
def beta_cdf(a, b, x):
    if min(a, b) < 1000:
        return mp.betainc(a, b, 0, x, regularized=True)
    a, b, scale = mp.mpf(a), mp.mpf(b), mp.log(mp.beta(a, b))

    def log_density(t):
        return (a - 1) * mp.log(t) + (b - 1) * mp.log(1 - t) - scale

    return mass_below(log_density, x, a / (a + b), mp.sqrt(a * b / (a + b) ** 3))


def poisson_cdf(rate, k):
    return 1 - gamma_cdf(math.floor(k) + 1, rate)


def binomial_cdf(n, p, k):
    k = math.floor(k)
    return 1 if k >= n else 1 - beta_cdf(k + 1, n - k, p)


def worst_deviation(drawn, cdf, below=math.inf):
    """In standard errors, at quantiles of the draws. The draws were rounded to their dtype."""
    ordered, count, deviations = drawn.flatten().sort().values, drawn.numel(), []
    for point in ordered[[int(level * count) for level in LEVELS]].unique():
        if point < below:
            edge = (point.double() + point.nextafter(point + math.inf).double()) / 2
            want, got = float(cdf(float(edge))), int((ordered <= point).sum())
            deviations.append(abs(got - count * want) / math.sqrt(count * want * (1 - want) + 1))
    return max(deviations)


@both_dtypes
@pytest.mark.parametrize("a", [1e-3, 0.05, 0.5, 0.999, 1.0, 2.5, 40.0, 1e4, 1e6])
def test_gamma(a, dtype):
    drawn = lowered(torch._standard_gamma, a, dtype=dtype)
    assert drawn.min() > 0
    assert worst_deviation(drawn, lambda x: gamma_cdf(a, x)) < 4


@both_dtypes
@pytest.mark.parametrize(
    "alpha", [(1e-3, 1e-3, 2e-3), (0.1, 0.5, 3.0), (2.0, 1.0), (0.5, 1e5, 9e5), (1e6, 1e6)], ids=str
)
def test_a_part_of_a_dirichlet_draw_is_beta(alpha, dtype):
    drawn = lowered(torch._sample_dirichlet, alpha, dtype=dtype)
    assert ((drawn > 0) & (drawn < 1)).all()
    torch.testing.assert_close(drawn.sum(1), torch.ones(N, dtype=dtype))
    first, rest = alpha[0], sum(alpha[1:])
    assert worst_deviation(drawn[:, 0], lambda x: beta_cdf(first, rest, x), below=0.9999) < 4


@both_dtypes
@pytest.mark.parametrize("rate", [1e-3, 0.7, 9.99, 10.0, 13.4, 250.5, 1e5, 1e7, 1e9])
def test_poisson(rate, dtype):
    drawn = lowered(torch.poisson, rate, dtype=dtype)
    assert drawn.equal(drawn.round().abs())
    assert worst_deviation(drawn, lambda k: poisson_cdf(rate, k)) < 4


@both_dtypes
@pytest.mark.parametrize(
    ("n", "p"),
    [(1, 0.3), (19, 0.5), (20, 0.5), (40, 0.9), (300, 0.7), (1e7, 5e-7), (1e7, 2e-6), (1e7, 0.375)],
)
def test_binomial(n, p, dtype):
    drawn = lowered(torch.binomial, n, p, dtype=dtype)
    assert drawn.equal(drawn.round().clamp(0, n))
    assert worst_deviation(drawn, lambda k: binomial_cdf(n, p, k)) < 4


def test_the_statistic_notices_a_parameter_that_is_one_percent_off():
    assert worst_deviation(lowered(torch.poisson, 13.4), lambda k: poisson_cdf(13.54, k)) > 8


@pytest.mark.parametrize(
    ("n", "p"), [(None, 10.0), (None, 10.9), (None, 77.7), (20, 0.5), (21, 0.49), (500, 0.02)]
)
def test_rejection_gives_each_count_its_mass_and_seldom_rejects(n, p, monkeypatch):
    """An even grid of (u, v) in place of random ones shows errors that no sample would."""
    side, seen = 1000, []
    even = (torch.arange(side) + 0.5) / side
    grid = [even.repeat(side)[None], even.repeat_interleave(side)[None]]
    grid[0] = grid[0] + (grid[1] * 618.034).frac().sub(0.5) / side
    grid[1] = grid[1] + (even.repeat(side) * 618.034).frac().sub(0.5) / side
    monkeypatch.setattr(counts, "unit_uniform", lambda *_: grid.pop(0))
    monkeypatch.setattr(counts, "first_accepted", lambda *both: seen.append(both[1]) or both[0])
    mean = torch.full((side**2,), p * (n or 1))
    law = D.Binomial(n, torch.tensor(p).double()) if n else D.Poisson(torch.tensor(p).double())
    drawn = counts._by_rejection(mean, p if n else 0.0, n and torch.tensor(float(n)))[seen[0]]
    assert 1 - len(drawn) / side**2 < counts.REJECTION
    masses = drawn.long().bincount() / len(drawn)
    assert (masses - law.log_prob(torch.arange(len(masses))).exp()).abs().max() < 1e-4


def test_gamma_seldom_rejects(monkeypatch):
    seen = []
    monkeypatch.setattr(gamma, "first_accepted", lambda *both: seen.append(both[1]) or both[0][0])
    lowered(torch._standard_gamma, 1.0)
    assert 0.045 < 1 - seen[0].float().mean() < gamma.REJECTION


def test_the_edges_are_eager_s():
    count = torch.tensor([0.0, -3, 7, 7, 1e7, 1e7, 5, 5, 0, 5])
    prob = torch.tensor([0.5, 0.5, 0, 1, 0, 1, -1, 2, math.nan, math.nan])

    def edges():
        flat = torch._sample_dirichlet(torch.zeros(4))
        least = torch._standard_gamma(torch.tensor([0, math.nan]))
        return torch.binomial(count, prob), torch.poisson(torch.zeros(9)), flat, least

    with Lowered(default_table()):
        got = edges()
    torch.testing.assert_close(got, edges(), rtol=0, atol=0, equal_nan=True)


def all_four(x):
    """For x = 1. Both methods of the counts are met."""
    parts = torch._sample_dirichlet(torch.stack([0.5 * x, 2 * x], -1))
    counted = torch.poisson(3 * x), torch.poisson(1e6 * x), torch.binomial(50 * x, 0.75 * x)
    return torch.stack([torch._standard_gamma(0.3 * x), parts[..., 0], *counted])


def assert_all_four(drawn):
    laws = [
        lambda x: gamma_cdf(0.3, x),
        lambda x: beta_cdf(0.5, 2, x),
        lambda k: poisson_cdf(3, k),
        lambda k: poisson_cdf(1e6, k),
        lambda k: binomial_cdf(50, 0.75, k),
    ]
    assert max(worst_deviation(*pair) for pair in zip(drawn, laws, strict=True)) < 4


@pytest.mark.slow
def test_the_key_of_a_training_step_gives_the_same_laws():
    torch.manual_seed(0)
    first, second = draws(all_four)
    assert_all_four(first)
    for one, later in zip(first, second, strict=True):
        for other in (later, one.roll(1, 0), one.roll(1, 1)):
            assert abs(correlation(one, other)) < 5 / 256


@pytest.mark.slow
def test_an_exported_program_serves_any_size_and_refuses_a_negative_rate():
    torch.manual_seed(0)
    sizes = ({0: torch.export.Dim("rows")},)
    program = decomps.lower(exported(all_four, torch.ones(5), dynamic=sizes))
    assert not leftovers(program.graph_module)
    assert_all_four(program.module()(torch.ones(N)))
    with pytest.raises(RuntimeError, match="rate must not be negative"):
        program.module()(-torch.ones(3))


@pytest.mark.slow
@every_runtime
def test_the_law_holds_with_a_runtime_s_own_generator(runtime):
    a = torch.tensor([0.3, 1e4]).repeat(N, 1)
    program = decomps.lower(exported(torch._standard_gamma, a), target=runtime)
    ((drawn,),) = results_on(runtime, program, [a])
    # It takes no seed from us. Chance passes this bound less than once in a million runs.
    assert worst_deviation(drawn[:, 0], lambda x: gamma_cdf(0.3, x)) < 6
    assert worst_deviation(drawn[:, 1], lambda x: gamma_cdf(1e4, x)) < 6


class Variational(nn.Module):
    def __init__(self, has_every_law):
        super().__init__()
        self.raw = nn.Parameter(torch.tensor([-0.5, 0.7, 2.5, 3.0]))
        self.has_every_law = has_every_law

    def forward(self, x):
        a = self.raw.exp() * x
        smooth, counted = D.Gamma(a, 2.0, validate_args=False).rsample(), torch.poisson(a.detach())
        if self.has_every_law:
            smooth = smooth * D.Dirichlet(a, validate_args=False).rsample()
            counted = counted + torch.binomial(30 * x.ceil(), x / 2)
        return (smooth + counted * self.raw / 10).mean()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::decomps.TargetWarning")
@every_runtime
def test_rsample_trains_on_a_runtime(runtime, exhaustive):
    """Every law takes minutes to convert for ExecuTorch."""
    torch.manual_seed(0)
    model = Variational(has_every_law=exhaustive or runtime == "onnxruntime")
    batches = [(torch.rand(6, 4) + 0.5,) for _ in range(3)]
    step = decomps.training_step(model, batches[0], sgd(model.parameters()))
    report = decomps.check(step, batches, target=runtime)
    assert report.ok, report
