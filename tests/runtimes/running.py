"""Running lowered programs on the real runtimes, each in a process of its own."""

import pytest
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import decomps
from decomps.core.diagnostics import recording
from decomps.runtimes.isolation.client import run_isolated
from tests.helpers import needs

RUNTIMES = ("onnxruntime", "executorch", "iree")
every_runtime = pytest.mark.parametrize(
    "runtime", [pytest.param(name, marks=needs(name)) for name in RUNTIMES]
)


def results_on(runtime, lowered, *calls):
    """The outputs for each list of inputs."""

    def work(target):
        run = target.run(lowered)
        return [run(*(each.clone() for each in inputs)) for inputs in calls]

    return isolated(runtime, work)


def isolated(runtime, work):
    """`work(target)`, which must not fall back to this process."""
    target = decomps.find_target(runtime)
    with recording() as diagnostics:
        results = run_isolated(work, target, timeout=500, preload=target.preload)
    assert diagnostics.notes == []
    return results


def assert_runs(runtime, program, function, *calls, **options):
    results = results_on(runtime, decomps.lower(program, target=runtime, **options), *calls)
    for inputs, got in zip(calls, results, strict=True):
        want = [each.detach() for each in tree_leaves(function(*(t.clone() for t in inputs)))]
        assert_close(got, want, rtol=1e-4, atol=1e-5, equal_nan=True)
