import torch

from tests.ops.aten.inputs import definite, matrix, regular, squares, with_values
from tests.sampling import call, opinfo, samples, table_of

opinfo("linalg.solve_triangular", "aten.linalg_solve_triangular")
opinfo("linalg.cholesky_ex", "aten.linalg_cholesky_ex")
opinfo("triangular_solve", "aten.triangular_solve.default")


def factor(m, *shape, upper=False):
    return with_values(m, lambda a: torch.linalg.cholesky(a @ a.mH, upper=upper), *shape)


@samples("aten.linalg_solve_triangular")
def solve_triangular(m):
    yield call(factor(m, m.a, m.b, m.b), m(m.b, m.c, finite=True), upper=False)
    yield call(factor(m, m.b, m.b, upper=True), matrix(m, m.a, m.c, m.b), upper=True, left=False)
    yield call(regular(m, m.a, m.a), matrix(m, m.a, m.c), upper=True, unitriangular=True)


@samples("aten.triangular_solve.default")
def triangular_solve(m):
    yield call(matrix(m, m.a, m.b, m.c), factor(m, m.b, m.b, upper=True))
    yield call(matrix(m, m.a, m.c), factor(m, m.a, m.a), False, True)
    yield call(matrix(m, m.a, m.c), factor(m, m.a, m.a), False, False, True)


@samples("aten.cholesky_solve", "aten._cholesky_solve_helper")
def cholesky_solve(m):
    for upper, shape in enumerate(squares(m)):
        yield call(matrix(m, *shape[:-1], m.c), factor(m, *shape, upper=bool(upper)), bool(upper))


table_of(
    {
        "linalg_cholesky_ex": lambda m: [
            call(definite(m, *shape), upper=bool(i)) for i, shape in enumerate(squares(m))
        ],
        "cholesky": lambda m: [
            call(definite(m, *shape), bool(i)) for i, shape in enumerate(squares(m))
        ],
        "cholesky_inverse": lambda m: [
            call(factor(m, *shape, upper=bool(i)), bool(i)) for i, shape in enumerate(squares(m))
        ],
        "_linalg_check_errors": lambda m: [
            call(m.ints([0] * (m.a + 2), torch.int32).contiguous(), "linalg.inv", is_matrix=False)
        ],
    }
)
