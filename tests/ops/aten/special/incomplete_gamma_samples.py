from tests.sampling import call, opinfo, table_of

opinfo("igamma", "aten.igamma")
opinfo("igammac", "aten.igammac")


def incomplete_gamma(m):
    yield call(m(m.a, m.b, m.c, m.d, low=0.4, high=9), m(m.c, 1, low=0.4, high=9))
    yield call(m(low=1), m(m.b, low=0.5))


table_of({"igamma igammac": incomplete_gamma})
