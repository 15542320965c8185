"""Every decomposition that the policy can turn on, compiled at odd and narrow widths."""

import pytest
import torch

from decomps.inductor import policy
from decomps.verify.reference import corrected
from tools.speed import stopwatch
from tools.speed.policy import CASES, forcing

pytestmark = pytest.mark.slow

ENABLED = {(" ".join(row.ops), row.when) for row in policy.rows() if row.choice_with(1) == "ours"}
every_case = pytest.mark.parametrize(
    "case",
    [case for case in CASES if (case.ops, case.when) in ENABLED],
    ids=lambda case: f"{case.ops.split()[0]} {case.when}".strip(),
)


@pytest.fixture(autouse=True)
def _two_threads():
    """Loops for one thread are compiled differently, and cannot race."""
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


def assert_right(case, run, step):
    with corrected():
        expected = stopwatch.train(*step)
    with forcing(case, "ours"):
        stopwatch.assert_agree(stopwatch.train(run, step.inputs), expected, share=1e-4)


@every_case
def test_symbolic_widths(case):
    run = torch.compile(case.step(300, 7).loss, backend="decomps", fullgraph=True, dynamic=True)
    for rows, width in [(700, 7), (700, 5), (700, 8), (9001, 17), (9001, 33)]:
        torch.manual_seed(0)
        assert_right(case, run, step := case.step(rows, width))
    with torch.profiler.profile() as profile, forcing(case, "ours"):
        stopwatch.train(run, step.inputs)
    called = {event.name.replace("::", ".") for event in profile.events()}
    assert not called & set(case.ops.split()[-1:])


@every_case
def test_static_widths(case, exhaustive):
    # Eight channels once corrupted the heap, in tiles whose indices came from a tensor.
    usual = [8] if "grid_sampler" in case.ops else [3]
    for width in [1, 2, 3, 8, 15, 16, 17, 48, 128] if exhaustive else usual:
        torch._dynamo.reset()
        step = case.step(5000, max(width, 2 if "ctc" in case.ops else 1))
        run = torch.compile(step.loss, backend="decomps", fullgraph=True, dynamic=False)
        assert_right(case, run, step)
