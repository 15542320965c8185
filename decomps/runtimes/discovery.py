"""Finding a runtime: by its name, or by the suffix of its files."""

import contextlib

from decomps.core.target import Target
from decomps.lowering.targets import TargetLike, find_target, runtime_names
from decomps.runtimes.protocol import Runtime


class NotARuntime(ValueError):
    """The target describes ops, but cannot convert a program to a file."""


def runtime_of(target: Target | None) -> Runtime | None:
    return target if isinstance(target, Runtime) else None


def find_runtime(target: TargetLike) -> Runtime:
    """The runtime that `target` names, which must be installed."""
    found = find_target(target)
    if (runtime := runtime_of(found)) is None:
        advice = f"The runtimes are {', '.join(runtime_names())}"
        raise NotARuntime(f"{found.name} has no file format of its own. {advice}")
    runtime.require_installed()
    return runtime


def runtime_for_suffix(suffix: str) -> Runtime | None:
    """A runtime that does not load is passed over: it must not keep the others from working."""
    for name in runtime_names():
        with contextlib.suppress(ValueError):
            if (runtime := runtime_of(find_target(name))) and runtime.suffix == suffix:
                return runtime
    return None
