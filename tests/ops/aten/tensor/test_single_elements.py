"""Sizes that depend on data, and that a single element bounds by 1."""

import pytest
import torch
from torch.testing import assert_close

from tests.helpers import compiled, leftovers

CASES = {
    "unique": lambda x: torch.unique(x, return_inverse=True, return_counts=True),
    "unique_consecutive": lambda x: torch.unique_consecutive(x, return_counts=True),
    "masked_select": lambda x: x.masked_select(x > 0),
    "combinations": lambda x: torch.combinations(x, 1),
}


@pytest.mark.parametrize("name", CASES)
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)
def test_one_element_compiles(name):
    run, graphs = compiled(CASES[name])
    for x in (torch.tensor([2.0]), torch.tensor([-1.0])):
        assert_close(run(x), CASES[name](x))
    assert not leftovers(*graphs)
