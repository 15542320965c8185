import torch

from tests.ops.aten.inputs import matrix, rectangles, regular, with_values
from tests.sampling import call, opinfo, samples, table_of

opinfo("linalg.qr", "aten.linalg_qr")
opinfo("linalg.householder_product", "aten.linalg_householder_product")
opinfo("ormqr", "aten.ormqr")


def reflectors(m, *shape):
    return with_values(m, lambda a: tuple(torch.geqrf(a)), *shape)


@samples("aten.ormqr")
def ormqr(m):
    factors = reflectors(m, m.a, m.b + m.e, m.b)
    for transpose in (False, True):
        yield call(*factors, matrix(m, m.a, m.b + m.e, m.c), True, transpose)
        yield call(*factors, matrix(m, m.a, m.c, m.b + m.e), False, transpose)


table_of(
    {
        "geqrf.default": lambda m: [call(regular(m, *shape)) for shape in rectangles(m)],
        "linalg_householder_product": lambda m: [
            call(*reflectors(m, *shape)) for shape in [(m.a, m.b + m.c, m.b), (m.a + 1, m.a)]
        ],
        "linalg_qr": lambda m: [
            *(call(regular(m, *shape)) for shape in rectangles(m)),
            *(call(regular(m, m.d, m.b), mode) for mode in ("complete", "r")),
        ],
    }
)
