"""Comparing without a tolerance, for ops that round to a few levels."""

import torch

from decomps.core.options import is_core
from decomps.testing.modes import Lowered
from tests.graphs import default_table


def assert_identical_when_lowered(function, *args):
    """To the last bit, in Core ATen. Returns eager's results."""
    want = function(*args)
    with Lowered(default_table()) as mode:
        got = function(*args)
    assert all(map(is_core, mode.executed)), mode.executed
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)
    return want


def near_ties(scales, reach=260):
    """For each scale: the points halfway between its multiples, and the floats on either side."""
    middles = (torch.arange(-reach, reach) + 0.5) * scales[:, None]
    return torch.cat([middles, middles.nextafter(middles * 2), middles.nextafter(middles / 2)], 1)
