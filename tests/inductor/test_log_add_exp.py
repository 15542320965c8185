"""The series of CTC, compiled as it is in our loops, beside float64."""

import math

import pytest
import torch
from torch._inductor import lowering

from decomps.inductor.codegen.lowerings.common import define
from decomps.inductor.codegen.lowerings.log_add_exp import log_add_exp

pytestmark = pytest.mark.slow

ADDED = define("added_in_a_test(Tensor a, Tensor b) -> Tensor", lambda a, _: a.shape)


@lowering.register_lowering(ADDED)
def _lower(a, b):
    return lowering.make_pointwise(lambda x, y: log_add_exp(x, y, a.get_dtype()))(a, b)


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
