import torch

from tests.ops.aten.inputs import matrix, squares
from tests.sampling import call, opinfo, refused, samples

opinfo("linalg.ldl_factor_ex", "aten.linalg_ldl_factor_ex")
opinfo("linalg.ldl_solve", "aten.linalg_ldl_solve")


def indefinite(m, *shape):
    """Its small diagonal calls for swaps and blocks. The upper triangle is not read."""
    a = m(*shape, finite=True, dtype=torch.complex128 if m.dtype.is_complex else torch.float64)
    return a * (1 - 0.7 * torch.eye(shape[-1], device=m.device))


def in_dtype(m, tensor):
    return m.lay_out(tensor.to(m.dtype).contiguous())


@samples("aten.linalg_ldl_factor_ex")
def factor(m):
    for shape in squares(m):
        yield call(in_dtype(m, indefinite(m, *shape)))
        yield call(in_dtype(m, indefinite(m, *shape)), hermitian=True, check_errors=True)


@samples("aten.linalg_ldl_solve")
def solve(m):
    for shape, batch in zip(squares(m), [(), (2,)], strict=True):
        for hermitian in (False, True):
            ld, pivots = torch.linalg.ldl_factor(indefinite(m, *shape), hermitian=hermitian)
            b = matrix(m, *batch, *shape[:-1], m.c)
            yield call(in_dtype(m, ld), m.lay_out(pivots), b, hermitian=hermitian)
    yield call(in_dtype(m, ld), m.lay_out(pivots.long()), b)


@refused("aten.linalg_ldl_factor_ex")
def not_square(m):
    yield "square", call(m(2, 3))


@refused("aten.linalg_ldl_solve")
def bad_pivots(m):
    for pivots in ([0, 2], [1, 3]):
        yield "pivots", call(m(2, 2), m.ints(pivots, torch.int32), m(2, 1))
