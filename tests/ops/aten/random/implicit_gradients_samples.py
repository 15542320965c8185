from tests.sampling import call, samples


@samples("aten._standard_gamma_grad")
def gamma_draws(m):
    yield call(m(m.a, m.b, low=0.1, high=12.0), m(m.a, m.b, low=0.0, high=12.0))
    yield call(m(m.c, 9, low=0.01, high=3.0), m(9, low=0.0, high=1.0))
    yield call(m(m.d, 9, low=20.0, high=40.0), m(m.d, 9, low=20.0, high=40.0))


@samples("aten._dirichlet_grad")
def beta_draws(m):
    for most, shape in [(9.0, (m.a, m.b)), (1.0, (m.c, 9)), (30.0, (m.d, 40))]:
        alpha, beta = (m(*shape, low=most / 20, high=most, finite=True) for _ in range(2))
        yield call(m(*shape, low=0.0, high=1.0), alpha, alpha + beta)
    yield call(m(m.a, 9, low=0.0, high=1.0), m(9, low=1.0, high=8.0, finite=True), m.tensor(15))
    alpha = m(m.b, 9, low=0.01, high=6.0, finite=True)
    yield call(m(m.b, 9, low=0.0, high=2e-4, finite=True), alpha, m.tensor(1e5))
