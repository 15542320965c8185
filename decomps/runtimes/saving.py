"""Writing a training step for a runtime."""

import dataclasses
import os
from pathlib import Path

from decomps.bundle.steps import STEP, step_method
from decomps.core.files import staging
from decomps.lowering.pipelines import pipeline
from decomps.lowering.targets import TargetLike
from decomps.runtimes.discovery import NotARuntime, find_runtime
from decomps.runtimes.folders import write_bundle
from decomps.training.errors import TrainingError
from decomps.training.step import TrainingStep


def save_step(
    step: TrainingStep,
    folder: str | os.PathLike[str],
    target: TargetLike,
    max_size: int | None,
    checks: bool,
) -> None:
    try:
        runtime = find_runtime(target)
    except NotARuntime as error:
        advice = "For any other converter, use `lower(step.program, target=...)`"
        raise TrainingError(f"{error}. {advice}") from None
    with staging(Path(folder), last=f"{STEP}.json") as scratch:
        method = step_method(step)
        lowered = pipeline(target=runtime, max_size=max_size, checks=checks).run(method.program)
        lowered.warn(stacklevel=3)
        methods = {STEP: dataclasses.replace(method, program=lowered.program)}
        write_bundle(runtime, methods, step._checked(step.state), list(lowered.losses), scratch)
