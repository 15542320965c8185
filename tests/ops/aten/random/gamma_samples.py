from tests.sampling import call, table_of


def concentrations(m):
    yield call(m(m.a, m.b, low=0.2, high=4.0, finite=True))
    yield call(m(m.c, 40, 3, low=0.05, high=1.5, finite=True))
    yield call(m(low=50.0, high=60.0, finite=True))


table_of({"_standard_gamma _sample_dirichlet": concentrations})
