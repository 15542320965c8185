import torch

from tests.ops.aten.inputs import ties
from tests.sampling import call, declines, opinfo, table_of

opinfo("cummax", "aten.cummax.default")
opinfo("cummin", "aten.cummin.default")
opinfo("cumprod", "aten.cumprod.default")
opinfo("logcumsumexp", "aten.logcumsumexp.default")


def along_a_dimension(m, *first):
    yield call(m(m.a, m.d + 2, m.c), *first, 1)
    yield call(m(m.b + 2), *first, -1)


def scans(m):
    yield from along_a_dimension(m)
    yield call(ties(m, 2, 19), 1)
    yield call(m(), 0)


table_of(
    {
        "cumsum.default cumprod.default cummax.default cummin.default": scans,
        "logcumsumexp.default": scans,
        "cumsum.default cumprod.default": lambda m: [
            call(m(m.a, m.b), 1, dtype=torch.cdouble if m.dtype.is_complex else torch.float64)
        ],
    }
)


declines(
    "no decomposition for", "aten.cummax.default", "aten.cummin.default", dtypes=[torch.complex64]
)
