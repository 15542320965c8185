import torch

from tests.sampling import call, samples


@samples("prims.convert_element_type")
def conversions(m):
    yield call(m(m.a, m.b), torch.complex128 if m.dtype.is_complex else torch.float64)


@samples("aten.empty_permuted")
def permuted(m):
    yield call([m.a, m.b, m.c], [1, 2, 0], dtype=m.dtype, device=m.device)


@samples("prims.copy_strided")
def relayings(m):
    yield call(m(3, 4, dtype=torch.int64), [1, 3])
