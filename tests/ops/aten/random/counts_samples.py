"""The kernels never return for some counts that are not finite."""

import math

from tests.sampling import call, refused, samples


@samples("aten.poisson")
def rates(m):
    yield call(m(m.a, m.b, low=0.0, high=20.0, finite=True).real)
    yield call(m(m.c, 40, 3, low=5.0, high=15.0, finite=True).real)
    yield call(m(low=50.0, high=60.0, finite=True))


@refused("aten.poisson")
def bad_rates(m):
    yield "rate", call(m.tensor([1, -1]))
    yield "rate", call(m.tensor([math.nan]))


@samples("aten.binomial")
def coins(m):
    def trials(*shape):
        return m.index(60, *shape).to(m.dtype)

    yield call(trials(m.a, m.b), m(m.a, m.b, low=0.0, high=1.0, finite=True))
    yield call(trials(m.c, 100), m(100, low=-0.2, high=1.2, finite=True))
    yield call(trials(), m.tensor(0.4))


@refused("aten.binomial")
def bad_coins(m):
    yield "prob", call(m.tensor([3]), m.ints([1]))
