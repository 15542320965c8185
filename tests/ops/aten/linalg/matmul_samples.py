import torch

from tests.sampling import call, opinfo, samples, table_of

opinfo("addmv", "aten.addmv")
opinfo("addbmm", "aten.addbmm")


@samples("aten.bilinear", reaches="aten._trilinear")
def bilinear(m):
    yield call(*(m(*shape, finite=True) for shape in [(m.a, m.b), (m.a, m.c), (m.d, m.b, m.c)]))


table_of(
    {
        "addr.default": lambda m: [
            call(m(m.a, m.b), m(m.a), m(m.b), beta=0),
            call(m(m.b, dtype=torch.float64), m(m.a), m(m.b), alpha=2),
        ],
        "linalg_cross": lambda m: [
            call(m(m.b, 3, finite=True), m(m.b, 3, finite=True)),
            call(m(3, 3, finite=True), m(3, 1, finite=True), dim=0),
        ],
        "mv": lambda m: [call(m(m.a, m.b), m(m.b))],
        "baddbmm.default": lambda m: [
            call(m(m.a, m.b, m.d), m(m.a, m.b, m.c), m(m.a, m.c, m.d), **factors)
            for factors in ({}, {"beta": 3, "alpha": 2})
        ],
        "addmm.default": lambda m: [
            call(m(m.c), m(m.a, m.b), m(m.b, m.c), beta=b, alpha=2) for b in (3, 0)
        ],
        "addmv": lambda m: [call(m(m.a), m(m.a, m.b), m(m.b), beta=b, alpha=2) for b in (3, 0)],
        "addbmm": lambda m: [
            call(m(m.c), m(m.d, m.a, m.b), m(m.d, m.b, m.c), beta=b) for b in (3, 0)
        ],
    }
)
