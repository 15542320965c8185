"""Every decomposition that the policy can turn on, compiled at odd and narrow widths."""

import contextlib
import re

import pytest
import torch

from decomps.inductor import policy
from decomps.inductor.tuning.cases import CASES
from decomps.inductor.tuning.comparison import forcing, moved_to
from decomps.verify.reference import corrected
from tests.inductor.helpers import assert_parts_agree, compiled, together, with_gradients

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("two_threads")]

ENABLED = {(" ".join(row.ops), row.when) for row in policy.rows() if row.choice_with(1) == "ours"}

OURS = [case for case in CASES if (case.ops, case.when) in ENABLED]
# A test compiles one family into one graph.
FAMILIES = {
    "padding": "index_put|padded|elementwise",
    "select": "select",
    "jagged": "softmax|bmm|2d_mul",
    "embedding": "embedding",
    "segment": "segment|nll",
    "distance": "dist",
    "grid_sampler": "grid_sampler",
    "ctc": "ctc",
}
# Eager has no kernel in bfloat16 for these, or 16 bits cannot hold their positions.
FLOAT32_ONLY = re.compile("ctc|dist|grid_sampler|elementwise_mul")


def cases_of(family):
    return [case for case in OURS if re.search(FAMILIES[family], case.ops)]


@contextlib.contextmanager
def forcing_ours(cases):
    with contextlib.ExitStack() as stack:
        for case in cases:
            stack.enter_context(forcing(case, "ours"))
        yield


def workloads_of(cases, rows, width):
    """Cases that are measured by the same step share it."""
    torch.manual_seed(0)
    losses, inputs = zip(
        *(step(rows, width) for step in dict.fromkeys(c.step for c in cases)), strict=True
    )
    return together(losses), list(inputs)


def assert_right(cases, run, step, inputs, dtype="float32", share=1e-4):
    """Beside float32, since the kernels add bfloat16 in 16 bits."""
    inputs = [moved_to(each, "cpu", dtype) for each in inputs]
    with corrected():
        expected = with_gradients(step, [moved_to(each, "cpu", "float32") for each in inputs])
    with forcing_ours(cases):
        results = with_gradients(run, inputs)
    assert {t.dtype for part in results for t in part} == {getattr(torch, dtype)}
    assert_parts_agree(results, expected, share)


def test_every_case_is_in_one_family():
    assert sorted(OURS.index(c) for family in FAMILIES for c in cases_of(family)) == [
        *range(len(OURS))
    ]


@pytest.mark.parametrize("family", FAMILIES)
def test_symbolic_widths(family):
    """The first width chooses loops of several vectors, which the others do not fill.

    Every sum has over 4096 terms. Inductor guards on that, and would compile for each side of it.
    """
    cases = cases_of(family)
    run = compiled(workloads_of(cases, 300, 7)[0], dynamic=True)
    for rows, width in [(4000, 64), (40_000, 5), (25_000, 8), (12_000, 17), (9001, 33), (3000, 83)]:
        # FBGEMM makes a constant of the number of selected rows.
        step, inputs = workloads_of(cases, 9001 if family == "select" else rows, width)
        assert_right(cases, run, step, inputs)
    with torch.profiler.profile() as profile, forcing_ours(cases):
        with_gradients(run, inputs)
    called = {event.name.replace("::", ".") for event in profile.events()}
    assert not called & {case.ops.split()[-1] for case in cases}


@pytest.mark.parametrize("family", FAMILIES)
def test_static_widths(family, exhaustive):
    # With AVX-512, square tiles whose indices come from a tensor corrupt the heap at 8 channels.
    usual = [8] if family == "grid_sampler" else [3]
    for width in [1, 2, 3, 8, 15, 16, 17, 48, 128] if exhaustive else usual:
        torch._dynamo.reset()
        step, inputs = workloads_of(cases_of(family), 5000, max(width, 2 if family == "ctc" else 1))
        assert_right(cases_of(family), compiled(step), step, inputs)


@pytest.mark.parametrize("family", ["padding", "select", "jagged", "embedding", "segment"])
def test_bfloat16(family, exhaustive):
    cases = [case for case in cases_of(family) if not FLOAT32_ONLY.search(case.ops)]
    for width in [1, 5, 16, 32, 33, 64, 96] if exhaustive else [64]:
        torch._dynamo.reset()
        step, inputs = workloads_of(cases, 2000, width)
        assert_right(cases, compiled(step), step, inputs, "bfloat16", share=3e-2)
