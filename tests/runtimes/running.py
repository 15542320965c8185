"""Running lowered programs on the real runtimes, each in a process of its own."""

import pytest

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

    target = decomps.find_target(runtime)
    with recording() as diagnostics:
        results = run_isolated(work, target, timeout=500, preload=target.preload)
    assert diagnostics.notes == []
    return results
