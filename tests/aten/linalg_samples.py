"""Well-conditioned matrices. Hard ones are in test_linalg.py, where residuals are compared."""

import torch

from tests.sampling import call, opinfo, refused, samples, table_of

aten = torch.ops.aten


def matrix(m, *shape):
    return m(*shape, finite=True)


def with_values(m, function, *shape):
    """`function` of a matrix whose singular values lie between 1 and 3, apart from each other."""
    dtype = torch.complex128 if m.dtype.is_complex else torch.float64
    u, values, vh = torch.linalg.svd(m(*shape, finite=True, dtype=dtype), full_matrices=False)
    spread = torch.linspace(3, 1, values.shape[-1], dtype=torch.float64, device=m.device)
    result = function(u * spread @ vh)
    results = result if isinstance(result, tuple) else (result,)
    results = [m.lay_out((t.to(m.dtype) if t.dtype == dtype else t).contiguous()) for t in results]
    return results if isinstance(result, tuple) else results[0]


def regular(m, *shape):
    return with_values(m, lambda a: a, *shape)


def definite(m, *shape):
    return with_values(m, lambda a: a @ a.mH, *shape)


def factor(m, *shape, upper=False):
    return with_values(m, lambda a: torch.linalg.cholesky(a @ a.mH, upper=upper), *shape)


def squares(m):
    """The first has a loop, and the second has none."""
    return [(m.a, m.b, m.b), (m.a, m.a)]


def rectangles(m):
    return [(m.a, m.d, m.b), (m.a, m.c), (2, m.b, m.b)]


@samples("aten.linalg_solve_triangular")
def solve_triangular(m):
    yield call(factor(m, m.a, m.b, m.b), m(m.b, m.c, finite=True), upper=False)
    yield call(factor(m, m.b, m.b, upper=True), matrix(m, m.a, m.c, m.b), upper=True, left=False)
    yield call(regular(m, m.a, m.a), matrix(m, m.a, m.c), upper=True, unitriangular=True)


@samples("aten.triangular_solve.default")
def triangular_solve(m):
    yield call(matrix(m, m.a, m.b, m.c), factor(m, m.b, m.b, upper=True))
    yield call(matrix(m, m.a, m.c), factor(m, m.a, m.a), False, True)


@samples("aten.cholesky_solve", "aten._cholesky_solve_helper")
def cholesky_solve(m):
    for upper, shape in enumerate(squares(m)):
        yield call(matrix(m, *shape[:-1], m.c), factor(m, *shape, upper=bool(upper)), bool(upper))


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


def reflectors(m, *shape):
    return with_values(m, lambda a: tuple(torch.geqrf(a)), *shape)


@samples("aten.ormqr")
def ormqr(m):
    factors = reflectors(m, m.a, m.b + m.e, m.b)
    for transpose in (False, True):
        yield call(*factors, matrix(m, m.a, m.b + m.e, m.c), True, transpose)
        yield call(*factors, matrix(m, m.a, m.c, m.b + m.e), False, transpose)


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


@samples("aten.linalg_pinv.atol_rtol_tensor")
def pinv(m):
    yield call(regular(m, m.a, m.d, m.b))
    yield call(regular(m, m.b, m.d), atol=m.tensor(1.7, torch.float64))
    yield call(definite(m, m.b, m.b), rtol=m.tensor(0.01, torch.float64), hermitian=True)


@samples("aten.linalg_lstsq")
def lstsq(m):
    for driver in ("gels", None, "gelsd") if m.device == "cpu" else ("gels",):
        for shape in [(m.b + 2, m.b + 1), (m.b + 1, m.b + 3)]:
            for sides in [(m.c + 1,), ()]:
                yield call(regular(m, 2, *shape), matrix(m, 2, shape[0], *sides), driver=driver)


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
        "linalg_lu_factor_ex linalg_lu geqrf.default": lambda m: [
            call(regular(m, *shape)) for shape in rectangles(m)
        ],
        "linalg_inv_ex _linalg_det _linalg_slogdet": lambda m: [
            call(regular(m, *shape)) for shape in squares(m)
        ],
        "linalg_householder_product": lambda m: [
            call(*reflectors(m, *shape)) for shape in [(m.a, m.b + m.c, m.b), (m.a + 1, m.a)]
        ],
        "linalg_qr": lambda m: [
            *(call(regular(m, *shape)) for shape in rectangles(m)),
            *(call(regular(m, m.d, m.b), mode) for mode in ("complete", "r")),
        ],
        "linalg_matrix_exp": lambda m: [call(regular(m, *shape)) for shape in squares(m)],
        "_linalg_check_errors": lambda m: [
            call(m.ints([0] * (m.a + 2), torch.int32).contiguous(), "linalg.inv", is_matrix=False)
        ],
    }
)
for entry, op in {
    "linalg.solve_triangular": "linalg_solve_triangular",
    "linalg.cholesky_ex": "linalg_cholesky_ex",
    "linalg.lu_factor_ex": "linalg_lu_factor_ex",
    "linalg.lu_solve": "linalg_lu_solve",
    "linalg.solve_ex": "_linalg_solve_ex",
    "linalg.inv_ex": "linalg_inv_ex",
    "linalg.slogdet": "_linalg_slogdet",
    "linalg.qr": "linalg_qr",
    "linalg.householder_product": "linalg_householder_product",
    "linalg.svdvals": "_linalg_svd",
    "linalg.eigvalsh": "_linalg_eigh",
    "linalg.pinv": "linalg_pinv.atol_rtol_tensor",
    "linalg.lstsq": "linalg_lstsq",
    "matrix_exp": "linalg_matrix_exp",
    "triangular_solve": "triangular_solve.default",
    "ormqr": "ormqr",
}.items():
    opinfo(entry, f"aten.{op}")


@refused("aten.linalg_inv_ex", "aten._linalg_det", "aten.linalg_cholesky_ex", "aten._linalg_eigh")
def not_square(m):
    yield "square", call(m(2, 3))
