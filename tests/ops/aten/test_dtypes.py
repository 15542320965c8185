"""Operands of different dtypes, bytes and complex numbers: what the samples leave out."""

import functools
import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import decomps
from decomps.core.diagnostics import recording
from decomps.testing.modes import Lowered
from tests.helpers import compiled, exported, leftovers

FIRST, SECOND = torch.tensor([0, 1, 2, 3.5, 100, 7]), torch.tensor([2, 1, 3, -2.25, -3, 5])
DTYPES = [torch.bool, torch.uint8, torch.int8, torch.float32]
BINARY = {
    "floor_divide": torch.floor_divide,
    "trunc": functools.partial(torch.div, rounding_mode="trunc"),
    "addcmul": lambda a, b: torch.addcmul(b, a, a, value=2),
    "atan2": torch.atan2,
    "copysign": torch.copysign,
    "logaddexp": torch.logaddexp,
    "clamp": lambda a, b: a.clamp(min=b),
    "dist": torch.dist,
    "searchsorted": lambda a, b: torch.searchsorted(a[:1], b),
    "block_diag": torch.block_diag,
}


@functools.cache
def whole_table():
    return decomps.table(supported=[])


@pytest.mark.slow
@pytest.mark.parametrize("name", BINARY)
def test_operands_of_two_dtypes(name):
    compared = 0
    for one, other in itertools.permutations(DTYPES, 2):
        a, b = FIRST.to(one), SECOND.to(torch.int8).to(other)
        for operands in ((a, b), (a, b[3]), (a, -2)):
            try:
                want = BINARY[name](*operands)
            except (RuntimeError, TypeError):
                continue
            with Lowered(whole_table()), recording() as diagnostics:
                got = BINARY[name](*operands)
            assert_close(got, want)
            assert not [why for why in diagnostics.declined.values() if str(one) in str(why)]
            compared += 1
    assert compared


def test_a_limit_that_does_not_fit_is_refused_and_not_wrapped():
    with Lowered(whole_table()), pytest.raises(RuntimeError, match="overflow"):
        torch.tensor([100], dtype=torch.uint8).clamp(max=300)


def test_the_traced_dtype_of_blocks_follows_those_with_dimensions():
    blocks = torch.ones(2), torch.tensor(3.0, dtype=torch.float64)
    assert_close(compiled(torch.block_diag)[0](*blocks), torch.block_diag(*blocks))


@pytest.mark.slow
def test_resized_bytes_have_eager_s_levels():
    def resize(x):
        scaled = F.interpolate(x, scale_factor=(1.5, 0.6), mode="bilinear")
        return scaled, F.interpolate(x, (17, 29), mode="bicubic", align_corners=True)

    x = torch.randint(256, (1, 3, 17, 13), dtype=torch.uint8)
    lowered = decomps.lower(exported(resize, x), lower="upsample_bilinear2d").module()
    for run in (compiled(resize)[0], lowered, torch.compile(resize, backend="decomps")):
        assert_close(run(x), resize(x))


def test_complex_logarithms_of_sums_stay_on_eager_s_branch():
    def sums(x):
        return x.logcumsumexp(1), torch.logaddexp(x, x.flip(1))

    x = torch.complex(torch.randn(3, 9), 10 * torch.randn(3, 9)).cdouble()
    x[1, :2], x[2, 5] = complex(-math.inf, 1), complex(math.nan, 1)
    graph = make_fx(sums, decomps.table())(x)
    assert_close(graph(x), sums(x), equal_nan=True)
    assert not leftovers(graph)


@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 3), (3, 0)])
def test_svd_and_pinv_of_empty_complex_matrices(shape):
    def results(a):
        return *torch.linalg.svd(a), torch.linalg.svdvals(a), torch.linalg.pinv(a)

    a = torch.ones(shape, dtype=torch.complex64)
    with Lowered(decomps.table()):
        got = results(a)
    assert_close(got, results(a))


def test_both_parts_of_a_complex_normal_have_the_mean():
    def draw(x):
        return torch.view_as_real(torch.ops.aten.normal_functional(x, 3.0, 0.1))

    x = torch.empty(1000, dtype=torch.complex64)
    for run in (draw, make_fx(draw, decomps.table())(x)):
        assert_close(run(x).mean(0), torch.full((2,), 3.0), rtol=0, atol=5 * 0.1 / 2000**0.5)


@pytest.mark.slow
def test_check_sees_the_conjugations_within_a_kernel():
    report = decomps.check(torch.linalg.pinv, torch.randn(3, 2, dtype=torch.complex64))
    assert report.ok, report
