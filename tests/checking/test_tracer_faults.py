"""Each fault that docs/checking.md lists: `check` names it, and the way round works."""

import pytest
import torch
import torch.nn.functional as F

import decomps

pytestmark = pytest.mark.slow


def one_mask(x):
    return F.mse_loss(x[mask := x > 0], x.sin()[mask])


CASES = {
    "one mask tensor": (lambda x: F.mse_loss(x[x > 0], x.sin()[x > 0]), one_mask),
    "torch.where": (
        lambda x: x.sin() if x.sum() > 0 else x.cos(),
        lambda x: torch.where(x.sum() > 0, x.sin(), x.cos()),
    ),
    "validate_args=False": (
        lambda x: torch.distributions.Normal(x, x.exp(), validate_args=True).entropy(),
        lambda x: torch.distributions.Normal(x, x.exp(), validate_args=False).entropy(),
    ),
    "(a == b).all()": (lambda x: x * torch.equal(x, x.abs()), lambda x: x * (x == x.abs()).all()),
    "Keep it a tensor": (
        lambda x: sum(x for _ in range(x.argmax() + 1)),
        lambda x: x * (x.argmax() + 1),
    ),
}


@pytest.mark.parametrize("target", [None, "minimal"])
@pytest.mark.parametrize("advice", CASES)
def test_check_gives_the_way_round(advice, target):
    stuck, mended = (
        decomps.check(f, torch.randn(6), target=target, max_size=6) for f in CASES[advice]
    )
    assert any("torch's tracer" in note and advice in note for note in stuck.notes), stuck
    assert mended.ok and not any("tracer" in note for note in mended.notes), mended
