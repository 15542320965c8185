"""The hash reads every bit of a float, by arithmetic."""

import math

import pytest
import torch

import decomps
from decomps.testing.modes import Lowered
from tests.graphs import default_table
from tests.helpers import exported

BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.float, torch.double], ids=str)
def test_any_bits_hash_as_in_eager(dtype):
    limits, whole = torch.finfo(dtype), BITS[dtype.itemsize]
    drawn = torch.randint(torch.iinfo(whole).min, torch.iinfo(whole).max, (20000,), dtype=whole)
    exponents = range(round(math.log2(limits.tiny * limits.eps)), math.frexp(limits.max)[1])
    powers = torch.tensor([0, math.inf, *(2.0**n for n in exponents)], dtype=dtype).view(whole)
    x = torch.cat([drawn, powers - 1, powers, powers + 1]).view(dtype)
    x = x[~x.isnan()]
    x = torch.cat([x, -x])[:, None]
    with Lowered(default_table()):
        got = torch.hash_tensor(x, 1)
    assert got.tolist() == torch.hash_tensor(x, 1).tolist()


def test_a_nan_raises():
    with Lowered(default_table()), pytest.raises(RuntimeError, match="bits of a NaN"):
        torch.hash_tensor(torch.tensor([1, math.nan]))


@pytest.mark.parametrize("target", ["executorch", "iree"])
def test_a_target_without_uint64_refuses_it(target):
    with pytest.raises(decomps.LoweringError, match="a hash is a uint64"):
        decomps.lower(exported(torch.hash_tensor, torch.ones(3)), target=target)
