"""Every decomposition that the policy can turn on, compiled at odd and narrow widths."""

import pytest
import torch

from decomps.inductor import policy
from decomps.inductor.tuning import stopwatch
from decomps.inductor.tuning.cases import CASES
from decomps.inductor.tuning.trial import forcing, placed
from decomps.verify.reference import corrected

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("two_threads")]

ENABLED = {(" ".join(row.ops), row.when) for row in policy.rows() if row.choice_with(1) == "ours"}
every_case = pytest.mark.parametrize(
    "case",
    [case for case in CASES if (case.ops, case.when) in ENABLED],
    ids=lambda case: f"{case.ops.split()[0]} {case.when}".strip(),
)


def assert_right(case, run, step):
    with corrected():
        expected = stopwatch.train(*step)
    with forcing(case, "ours"):
        stopwatch.assert_agree(stopwatch.train(run, step.inputs), expected, share=1e-4)


@every_case
def test_symbolic_widths(case):
    """The first width chooses loops of several vectors, which the others do not fill."""
    run = torch.compile(case.step(300, 7).loss, backend="decomps", fullgraph=True, dynamic=True)
    for rows, width in [(700, 64), (700, 5), (700, 8), (9001, 17), (9001, 33), (700, 83)]:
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


@every_case
def test_bfloat16(case, exhaustive):
    """Beside float32, since the kernels add in 16 bits."""
    if any(name in case.ops for name in ("ctc", "dist", "grid_sampler", "elementwise_mul")):
        pytest.skip("eager has no kernel in bfloat16, or 16 bits cannot hold the positions")
    for width in [1, 5, 16, 32, 33, 64, 96] if exhaustive else [64]:
        torch._dynamo.reset()
        torch.manual_seed(0)
        loss, inputs = case.step(2000, width)
        inputs = placed(inputs, "cpu", "bfloat16")
        with corrected():
            expected = stopwatch.train(loss, placed(inputs, "cpu", "float32"))
        with forcing(case, "ours"):
            run = torch.compile(loss, backend="decomps", fullgraph=True, dynamic=False)
            results = stopwatch.train(run, inputs)
        assert {t.dtype for t in results} == {torch.bfloat16}
        stopwatch.assert_agree([t.float() for t in results], expected, share=3e-2)
