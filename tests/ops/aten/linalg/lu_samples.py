import torch

from tests.ops.aten.inputs import matrix, rectangles, regular, squares, with_values
from tests.sampling import call, opinfo, refused, samples, table_of

opinfo("linalg.lu_factor_ex", "aten.linalg_lu_factor_ex")
opinfo("linalg.lu_solve", "aten.linalg_lu_solve")
opinfo("linalg.solve_ex", "aten._linalg_solve_ex")
opinfo("linalg.inv_ex", "aten.linalg_inv_ex")
opinfo("linalg.slogdet", "aten._linalg_slogdet")


@samples("aten.lu_unpack")
def lu_unpack(m):
    for shape in rectangles(m):
        factors = with_values(m, lambda a: tuple(torch.linalg.lu_factor(a)), *shape)
        yield call(*factors)
    yield call(*factors, False)
    yield call(*factors, True, False)


@samples("aten.linalg_lu_solve")
def lu_solve(m):
    factors = with_values(m, lambda a: tuple(torch.linalg.lu_factor(a)), m.a, m.b, m.b)
    for adjoint in (False, True):
        yield call(*factors, matrix(m, m.a, m.b, m.c), adjoint=adjoint)
        yield call(*factors, matrix(m, m.c, m.b), left=False, adjoint=adjoint)


@samples("aten._linalg_solve_ex")
def solve(m):
    yield call(regular(m, m.a, m.b, m.b), matrix(m, m.a, m.b, m.c))
    yield call(regular(m, m.a, m.b, m.b), matrix(m, m.a, m.b))
    yield call(regular(m, m.a, m.a), matrix(m, m.d, m.c, m.a), left=False, check_errors=True)


@refused("aten.linalg_inv_ex", "aten._linalg_det", "aten.linalg_cholesky_ex", "aten._linalg_eigh")
def not_square(m):
    yield "square", call(m(2, 3))


table_of(
    {
        "linalg_lu_factor_ex linalg_lu": lambda m: [
            call(regular(m, *shape)) for shape in rectangles(m)
        ],
        "linalg_inv_ex _linalg_det _linalg_slogdet": lambda m: [
            call(regular(m, *shape)) for shape in squares(m)
        ],
    }
)
