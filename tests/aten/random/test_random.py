"""Lowered random ops draw other numbers than eager, so their distributions are compared."""

import pytest
import torch

import decomps
from decomps.core.target import is_core
from decomps.testing.modes import Lowered

aten = torch.ops.aten
N = 20_000
WEIGHTS = torch.tensor([0.0, 1, 2, 0, 5])

DRAWS = {
    "rand_like": lambda x: aten.rand_like(x),
    "randn_like": lambda x: aten.randn_like(x),
    "randint": lambda x: aten.randint(-3, 4, [N]),
    "wide randint": lambda x: aten.randint(2**40, [N]) % 1000,
    "randint_like": lambda x: aten.randint_like(x, 2, 9),
    "random": lambda x: aten.random(x.to(torch.int8)),
    "random of int64": lambda x: aten.random(x.long()),
    "bernoulli": lambda x: aten.bernoulli.p(x, 0.3),
    "bernoulli of self": lambda x: aten.bernoulli.default(x + 0.8),
    "uniform": lambda x: aten.uniform(x, -1, 3),
    "normal": lambda x: aten.normal_functional(x, 1, 2),
    "normal of tensors": lambda x: aten.normal(x + 1, x + 3),
    "normal of size": lambda x: aten.normal(1.0, 0.5, [N]),
    "log_normal": lambda x: aten.log_normal(x, 0.5, 1.5),
    "exponential": lambda x: aten.exponential(x, 3),
    "cauchy": lambda x: aten.cauchy(x, 1, 2),
    "geometric": lambda x: aten.geometric(x, 0.2),
    "multinomial": lambda x: aten.multinomial(WEIGHTS, N, True),
    "second of a multinomial": lambda x: aten.multinomial(WEIGHTS.expand(N, 5), 2)[:, 1],
    "rrelu": lambda x: aten.rrelu_with_noise_functional(x - 1, x, 0.1, 0.4, True)[0],
}


def kolmogorov_smirnov(a, b):
    a, b = (t.double().sort()[0] for t in (a, b))
    points = torch.cat([a, b])
    below = (torch.searchsorted(t, points, right=True) / len(t) for t in (a, b))
    return float((next(below) - next(below)).abs().max())


# For two samples of N, chance exceeds this once in 10,000 times.
CRITICAL = 2.23 * (2 / N) ** 0.5


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_the_distribution_is_eager_s(draw):
    zeros = torch.zeros(N)
    with Lowered(decomps.table()) as mode:
        lowered = draw(zeros)
    assert all(is_core(op) for op in mode.executed)
    assert kolmogorov_smirnov(lowered, draw(zeros)) < CRITICAL


def test_the_statistic_tells_distributions_apart():
    assert kolmogorov_smirnov(torch.randn(N), 1.2 * torch.randn(N)) > CRITICAL


def test_a_category_without_weight_is_never_drawn():
    with Lowered(decomps.table()):
        assert set(torch.multinomial(WEIGHTS, N, True).tolist()) == {1, 2, 4}


def test_a_generator_is_declined_and_so_keeps_its_stream():
    def draw():
        return torch.randint(9, (5,), generator=torch.Generator().manual_seed(1))

    with Lowered(decomps.table()):
        lowered = draw()
    assert torch.equal(lowered, draw())
