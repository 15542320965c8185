"""The series, compiled as they are in our loops, beside float64."""

import math

import pytest
import torch
from torch._inductor import lowering

from decomps.inductor.codegen import inline_math
from decomps.inductor.codegen.lowerings.common import define

pytestmark = pytest.mark.slow

ADDED = define("added_in_a_test(Tensor a, Tensor b) -> Tensor", lambda a, _: a.shape)


@lowering.register_lowering(ADDED)
def _lower(a, b):
    return lowering.make_pointwise(lambda x, y: inline_math.log_add_exp(x, y, a.get_dtype()))(a, b)


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 3e-7), (torch.float64, 1e-15)])
def test_log_add_exp(dtype, bound):
    run = torch.compile(lambda a, b: ADDED(a, b), backend="decomps", dynamic=True)
    below = -torch.cat([torch.linspace(0, 40, 1 << 20), torch.logspace(-9, 30, 1 << 16)]).to(dtype)
    zeros = torch.zeros_like(below)
    want = below.double().exp().log1p()
    for pair in [(zeros, below), (below, zeros)]:
        assert (run(*pair) - want).abs().max() <= bound
    assert not run(zeros, below)[below < -38].any()

    special = torch.tensor([-math.inf, math.inf, math.nan, 0, -1e30], dtype=dtype)
    a, b = torch.cartesian_prod(special, special).T.contiguous()
    torch.testing.assert_close(run(a.clone(), b.clone()), torch.logaddexp(a, b), equal_nan=True)


@pytest.mark.parametrize("width", [13, 64])
@pytest.mark.parametrize(
    ("function", "units"), [(torch.exp, 1.1), (torch.expm1, 2), (torch.tanh, 3), (torch.sigmoid, 3)]
)
def test_functions_in_vector_loops(function, units, width):
    """Every 251st float32. The gather makes the loop one of several vectors, or of part of one."""
    x = torch.arange(-(1 << 31), 1 << 31, 251).int().view(torch.float32)
    ends = torch.tensor([0.0, -0.0, math.inf, -math.inf, 88.72283, 88.7229, -103.97, -104, 1e-45])
    x = torch.cat([ends, x])
    x = x[: len(x) // width * width].view(-1, width)
    run = torch.compile(lambda x, at: function(x[at]), backend="decomps", dynamic=False)
    got, want = run(x, torch.arange(len(x))), function(x.double())
    is_finite = want.float().isfinite()
    torch.testing.assert_close(got[~is_finite], want.float()[~is_finite], equal_nan=True)
    size = want.float().abs()
    unit = (size.nextafter(torch.tensor(math.inf)) - size).double()
    if function is torch.sigmoid:  # as in eager, exp overflows where the result is subnormal
        unit = torch.where(size < 2.0**-126, 2.0**-126, unit)
    assert ((got - want).abs() / unit)[is_finite].max() <= units
    assert torch.equal(got.signbit()[is_finite], want.signbit()[is_finite])


def test_erf_in_vector_loops():
    x = torch.arange(-(1 << 31), 1 << 31, 251).int().view(torch.float32)
    x = torch.cat([torch.tensor([0.0, math.inf, -math.inf, math.nan]), x])
    got = torch.compile(torch.erf, backend="decomps")(x)
    torch.testing.assert_close(got.double(), x.double().erf(), rtol=0, atol=6e-7, equal_nan=True)
    assert got[:3].tolist() == [0, 1, -1]
