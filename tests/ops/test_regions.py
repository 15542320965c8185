"""The sums behind the detection ops, which need no torchvision."""

import math

import torch

from decomps.blocks import regions
from decomps.core import context
from decomps.core.options import Options


def test_without_loops_a_bin_keeps_its_infinity():
    plane = torch.randn(4, 4, 2)
    plane[[0, 2], 0, 0], plane[[0, 3], [2, 1], 0], plane[0, 0, 1] = math.inf, -math.inf, math.nan
    windows = regions.Windows(torch.tensor([[0, 2]]), torch.tensor([[2, 4]]))
    bands = regions.Bands(windows, windows.covering(4).float())
    with context.using(options=Options(unroll=0)):
        got = regions.weighted_sums(plane[None, None, None], torch.tensor([0]), [bands, bands])
    torch.testing.assert_close(got[0], plane.view(2, 2, 2, 2, 2).sum((1, 3)), equal_nan=True)
