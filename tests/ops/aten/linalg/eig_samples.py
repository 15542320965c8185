import torch

from tests.ops.aten.inputs import matrix
from tests.sampling import call, opinfo, refused, samples

opinfo("linalg.eig", "aten.linalg_eig")


@samples("aten.linalg_eig", "aten._linalg_eigvals")
def eig(m):
    yield call(matrix(m, m.a, m.c, m.c))
    yield call(matrix(m, m.d, 2, 2))
    yield call(matrix(m, 1, 1))
    yield call(m.lay_out(matrix(m, m.a, m.a).tril()))


@samples("aten.linalg_eigvals")
def eigvals(m):
    """Only export asks this entry, which is that of `_linalg_eigvals`."""
    yield call(matrix(m, m.a, 2, 2))


@refused("aten.linalg_eig", "aten._linalg_eigvals")
def not_square(m):
    yield "square", call(m(2, 3))


@refused("aten.linalg_eig")
def not_finite(m):
    yield "infs or NaNs", call(m.tensor([[1, torch.inf], [2, 3]]))
