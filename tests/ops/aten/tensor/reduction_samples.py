import math

import torch

from tests.sampling import call, opinfo, samples, table_of

opinfo("linalg.vector_norm", "aten.linalg_vector_norm")
opinfo("var_mean", "aten.var_mean.correction")
opinfo("dist", "aten.dist")


def moments(m):
    yield call(m(m.a, m.b, m.c), [0, -1], keepdim=True)
    yield call(m(m.a, m.b) + 100, [1], correction=0)
    yield call(m(m.a, m.b), None, correction=2.5)
    yield call(m(), None)


@samples("aten.linalg_vector_norm")
def norms(m):
    for order in (2, 0, 1, 3, -1.5, math.inf, -math.inf):
        yield call(m(m.a, m.b, m.c), order, [0, -1], order > 0)
    yield call(m(m.a, m.b))
    yield call(m(), 3)
    yield call(m(0, 3), -math.inf, [1])
    yield call(m(m.a, m.b), dtype=torch.cdouble if m.dtype.is_complex else torch.float64)


table_of(
    {
        "var.correction var_mean.correction": moments,
        "dist": lambda m: [call(m(m.a + 1, m.b + 1), m(m.b + 1), p) for p in (2, 0, 1.5, math.inf)],
        "mean.default any.default max.default min.default": lambda m: [
            call(m(m.a, m.b)),
            call(m()),
        ],
        "mean.default": lambda m: [call(m(m.a, m.b), dtype=torch.cdouble)],
        "mean.dim": lambda m: [
            call(m(m.a, m.b, m.c), [0, 2], True),
            call(m(m.a), None, dtype=torch.cdouble),
        ],
        "any.dim": lambda m: [
            call(m(m.a, m.b) > 1 if not m.dtype.is_complex else m(m.a, m.b), 1),
            call(m(), 0),
            call(m(m.a, m.b), 0, True),
        ],
        "any.dims": lambda m: [call(m(m.a, m.b, m.c), dims, True) for dims in ([0, 2], [], None)],
        "_is_any_true _is_all_true": lambda m: [
            call(m(m.a, m.b, dtype=torch.bool)),
            call(m.ints([1], torch.bool)),
        ],
    }
)


opinfo("logsumexp", "aten.logsumexp.default")


@samples("aten.logsumexp.default")
def exponents(m):
    yield call(m(m.a, m.b, m.c), [0, -1], True)
    yield call(m(m.a, m.b), [1])
    yield call(m(0, m.b), [0])
    yield call(m(), [0])


def extremes(m):
    yield call(m(m.a + 1, m.b + 1, m.c + 1), 1)
    yield call(m.index(3, m.a + 1, 9), -1, True)
    yield call(m(), 0)


table_of(
    {
        "amin.default": lambda m: [call(m(m.a + 1, m.b, m.c + 1), [0, -1], True), call(m(m.a + 1))],
        "max.dim min.dim": extremes,
        "argmax.default argmin.default": lambda m: [*extremes(m), call(m(2, 3), None, True)],
        "prod.default": lambda m: [call(m(m.a, 2)), call(m(3), dtype=torch.float64)],
        "prod.dim_int": lambda m: [call(m(m.a, m.b), 1), call(m(m.a, m.b), 0, True), call(m(), 0)],
    }
)
