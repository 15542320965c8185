import torch

from tests.sampling import call, declines, samples


@samples("aten.complex", "aten.polar")
def parts(m):
    yield call(m(m.a, m.b, finite=True), m(m.b, finite=True))


@samples("aten._conj", "aten._conj_physical", "aten.angle")
def complex_numbers(m):
    yield call(m(m.a, m.b, dtype=torch.complex64).contiguous())


@samples("aten.angle")
def real_numbers(m):
    yield call(m(m.a, m.b))


declines("no decomposition for", "aten.complex", dtypes=[torch.float16])  # few ops take complex32
