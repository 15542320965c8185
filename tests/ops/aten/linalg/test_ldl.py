"""Bunch and Kaufman's factorisation beside LAPACK's."""

import math

import pytest
import torch
from torch import linalg
from torch.testing import assert_close

from metas.checks import LAPACK_DTYPES
from tests.ops.aten.linalg.matrices import lowered


def assert_factors_as_lapack(a, hermitian=False, **tolerances):
    def factor(a):
        return tuple(linalg.ldl_factor_ex(a, hermitian=hermitian))

    assert_close(lowered(factor, a), factor(a), equal_nan=True, **tolerances)


@pytest.mark.parametrize("hermitian", [False, True])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("size", [2, 3, 9, 70])
def test_the_pivots_are_lapack_s(size, dtype, hermitian):
    """At 70, LAPACK works in panels."""
    a = torch.randn(2 if size > 9 else 100, size, size, dtype=dtype)
    a[::2] *= 1 - torch.eye(size)
    assert_factors_as_lapack(a, hermitian)


@pytest.mark.parametrize("dtype", LAPACK_DTYPES, ids=str)
def test_ties_and_singular_matrices(dtype):
    a = torch.cartesian_prod(*[torch.tensor([0.0, 1, -2])] * 6)
    assert_factors_as_lapack(a[:, [[0, 0, 0], [1, 2, 0], [3, 4, 5]]].to(dtype), dtype.is_complex)


def test_info_names_a_nan():
    a = torch.tensor([[math.nan, 1, 2], [1, 0, 3], [2, 3, 0]])
    batch = torch.stack([a, a.flip(0), a.nan_to_num()])
    got, want = (
        lowered(lambda a: tuple(linalg.ldl_factor_ex(a)), batch),
        linalg.ldl_factor_ex(batch),
    )
    assert_close(got[2], want.info)
    # After a failure, the factors differ between the builds of LAPACK.
    assert_close(
        [t[want.info == 0] for t in got], [t[want.info == 0] for t in want], equal_nan=True
    )


def test_the_upper_triangle_is_not_read():
    a = torch.randn(5, 5) + torch.full((5, 5), math.nan).triu(1)
    assert_factors_as_lapack(a)
    factors, pivots = linalg.ldl_factor(a)
    b, spoiled = torch.randn(5, 2), factors + a.triu(1)
    assert_close(
        lowered(linalg.ldl_solve, spoiled, pivots, b), linalg.ldl_solve(factors, pivots, b)
    )


def test_a_singular_matrix_raises():
    with pytest.raises(linalg.LinAlgError, match="singular"):
        lowered(linalg.ldl_factor, torch.ones(3, 3))


@pytest.mark.parametrize("pivots", [[1, 2, -3], [-2, 2, 3], [-2, -3, 3], [1, 1, 3]], ids=str)
def test_pivots_of_no_factorisation_are_refused(pivots):
    with pytest.raises(RuntimeError, match="pivots must be those of ldl_factor"):
        lowered(linalg.ldl_solve, torch.eye(3), torch.tensor(pivots), torch.eye(3))
