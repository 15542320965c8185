"""Rows with a stretch whose product is out of range, though eager's running product is not."""

import pytest
import torch
from torch import inf, nan

import decomps

ROWS = [
    [1e-30, 1e30, 1e30, 2],
    [1e30, 1e-30, 1e-30, -2],
    [3, 0, 3e38, -3e38, 3e38, 1],
    [3e38, 3e38, 1e-38, 1e-38, 2],
    [-3e38] * 9 + [1e-30] * 30 + [0],
    [1e-37] * 9 + [3e38] * 30 + [inf],
    [2, inf, 1e-37, 1e-37, 1e-37, nan, 1],
    [1e-300, 1e300, 1e300, 1e-200, 1e-300, 1e-200],
    [0] + [7] * 3000,
]


def lowered_cumprod(x):
    return decomps.table()[torch.ops.aten.cumprod.default](x, 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("row", ROWS)
def test_only_the_running_product_overflows(row, dtype):
    x = torch.tensor(row, dtype=torch.float64).to(dtype)
    tolerance = {"rtol": 8 * torch.finfo(dtype).eps, "atol": torch.finfo(dtype).tiny}
    torch.testing.assert_close(lowered_cumprod(x), x.cumprod(0), equal_nan=True, **tolerance)


def test_a_zero_term_keeps_its_gradient():
    x = torch.tensor([2.0, 0, 3, 5], requires_grad=True)
    assert torch.autograd.grad(lowered_cumprod(x).sum(), x)[0].tolist() == [1, 38, 0, 0]
