import torch

from tests.ops.aten.inputs import definite, matrix, regular
from tests.sampling import call, opinfo, samples

opinfo("linalg.svdvals", "aten._linalg_svd")
opinfo("linalg.eigvalsh", "aten._linalg_eigh")
opinfo("linalg.pinv", "aten.linalg_pinv.atol_rtol_tensor")
opinfo("linalg.lstsq", "aten.linalg_lstsq")


@samples("aten._linalg_eigh")
def eigh(m):
    yield call(definite(m, m.a, m.b, m.b))
    yield call(definite(m, 2, 2), "U")
    yield call(definite(m, m.e, m.e), "L", False)


@samples("aten._linalg_svd")
def svd(m):
    yield call(regular(m, m.a, m.d, m.b))
    yield call(regular(m, 2, m.c))
    yield call(regular(m, m.b, m.b), True)
    yield call(regular(m, m.b, m.d), False, False)
    yield call(regular(m, m.d, m.b), True)


@samples("aten.linalg_pinv.atol_rtol_tensor")
def pinv(m):
    yield call(regular(m, m.a, m.d, m.b))
    yield call(regular(m, m.b, m.d), atol=m.tensor(1.7, torch.float64))
    yield call(definite(m, m.b, m.b), rtol=m.tensor(0.01, torch.float64), hermitian=True)
    yield call(definite(m, m.a, m.a).tril(), hermitian=True)  # the upper half is not read


@samples("aten.linalg_lstsq")
def lstsq(m):
    for driver in ("gels", None, "gelsd") if m.device == "cpu" else ("gels",):
        for shape in [(m.b + 2, m.b + 1), (m.b + 1, m.b + 3)]:
            for sides in [(m.c + 1,), ()]:
                yield call(regular(m, 2, *shape), matrix(m, 2, shape[0], *sides), driver=driver)
    if m.device == "cpu":
        yield call(regular(m, 6, 3), matrix(m, 6, 2), 0.5, driver="gelsd")
