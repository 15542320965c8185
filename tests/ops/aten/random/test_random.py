"""Lowered random ops draw other numbers than eager, so their distributions are compared."""

import math

import pytest
import torch
from torch import distributions as D

from decomps.core.options import is_core
from decomps.testing.modes import Lowered
from decomps.verify.distributions import distance
from tests.graphs import default_table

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


# For two samples of N, chance exceeds this once in 10,000 times.
CRITICAL = 2.23 * (2 / N) ** 0.5


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_the_distribution_is_eager_s(draw):
    zeros = torch.zeros(N)
    with Lowered(default_table()) as mode:
        lowered = draw(zeros)
    assert all(is_core(op) for op in mode.executed)
    assert distance(lowered, draw(zeros)) < CRITICAL


def test_the_statistic_tells_distributions_apart():
    assert distance(torch.randn(N), 1.2 * torch.randn(N)) > CRITICAL


def test_a_category_without_weight_is_never_drawn():
    with Lowered(default_table()):
        assert set(torch.multinomial(WEIGHTS, N, True).tolist()) == {1, 2, 4}


@pytest.mark.parametrize(
    ("op", "rest"),
    [
        (aten.bernoulli.default, ()),
        (aten.bernoulli.Tensor, (WEIGHTS / 6,)),
        (aten.random.default, ()),
    ],
    ids=str,
)
def test_whole_numbers_in_a_float_dtype_are_whole(op, rest):
    with Lowered(default_table()):
        drawn = op((WEIGHTS / 6).repeat(50, 1), *rest)
    assert drawn.any() and torch.equal(drawn, drawn.round())


def test_a_generator_is_declined_and_so_keeps_its_stream():
    def draw():
        return torch.randint(9, (5,), generator=torch.Generator().manual_seed(1))

    with Lowered(default_table()):
        lowered = draw()
    assert torch.equal(lowered, draw())


LEVELS = (torch.arange(64, dtype=torch.float64) + 0.5) / 64
ONES, NORMAL = torch.ones_like(LEVELS), torch.special.ndtri(LEVELS)
DOUBLE = {"dtype": torch.float64}


def normal(mean, std):
    return mean + std * NORMAL


QUANTILES = [
    (aten.rand_like.default, (LEVELS,), {}, LEVELS),
    (aten.rand_like.generator, (LEVELS,), {"generator": None}, LEVELS),
    (aten.rand.generator, ([64],), {"generator": None, **DOUBLE}, LEVELS),
    (aten.randn_like.default, (LEVELS,), {}, NORMAL),
    (aten.randn_like.generator, (LEVELS,), {"generator": None}, NORMAL),
    (aten.randn.generator, ([64],), {"generator": None, **DOUBLE}, NORMAL),
    (aten.uniform.default, (ONES, -1.0, 3.0), {}, 4 * LEVELS - 1),
    (aten.normal_functional.default, (ONES, 1.5, 2.0), {}, normal(1.5, 2)),
    (aten.normal.Tensor_float, (ONES, 2.0), {}, normal(1, 2)),
    (aten.normal.float_Tensor, (1.5, 2 * ONES), {}, normal(1.5, 2)),
    (aten.normal.Tensor_Tensor, (ONES, 2 * ONES), {}, normal(1, 2)),
    (aten.normal.float_float, (1.5, 2.0, [64]), DOUBLE, normal(1.5, 2)),
    (aten.log_normal.default, (ONES, 0.5, 1.5), {}, normal(0.5, 1.5).exp()),
    (aten.exponential.default, (ONES, 3.0), {}, D.Exponential(3 * ONES).icdf(LEVELS)),
    (aten.cauchy.default, (ONES, 1.5, 2.0), {}, D.Cauchy(1.5 * ONES, 2 * ONES).icdf(LEVELS)),
    (aten.geometric.default, (ONES, 0.2), {}, ((1 - LEVELS).log() / math.log(0.8)).ceil()),
    (
        aten.rrelu_with_noise_functional.default,
        (-ONES, ONES, 0.1, 0.5, True),
        {},
        -0.1 - 0.4 * LEVELS,
    ),
]


@pytest.mark.parametrize(
    ("op", "args", "kwargs", "want"), QUANTILES, ids=[str(q[0]) for q in QUANTILES]
)
def test_evenly_spaced_draws_give_the_exact_quantiles(op, args, kwargs, want):
    """No sample of any size would show an error in the third digit."""
    even = {
        aten.rand.default: lambda *_, **__: LEVELS.clone(),
        aten.randn.default: lambda *_, **__: NORMAL.clone(),
    }
    with Lowered(default_table() | even):
        got = op(*args, **kwargs)
    got = got[0] if isinstance(got, tuple) else got
    torch.testing.assert_close(got.sort().values, want.sort().values, rtol=1e-12, atol=1e-12)
