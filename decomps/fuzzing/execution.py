"""Running programs on a target, each through the file that a user would ship."""

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.export import ExportedProgram

from decomps.core.diagnostics import LoweringError
from decomps.core.target import Runner, Target
from decomps.fuzzing import oracle
from decomps.fuzzing.program import Program, Values
from decomps.lowering.pipelines import pipeline
from decomps.runtimes.isolation.client import RuntimeFailure, run_isolated
from decomps.runtimes.isolation.server import root_cause

Verdict = Literal["passed", "wrong", "failed", "refused", "skipped"]
"""`wrong`: another result than eager's, or a result where eager raises an error. `failed`: the
converter or the runtime raised an error. `refused`: lowering did. `skipped`: torch's export did."""


class Outcome(NamedTuple):
    verdict: Verdict
    problem: str = ""
    call: int = 0
    """The position of the call that shows the problem."""


def _is_marked_invalid(outputs: Sequence[Tensor]) -> bool:
    floats = [each for each in outputs if each.is_floating_point()]
    return bool(floats) and all(each.isnan().all() for each in floats)


def _judge(run: Runner, program: Program, call: Values, seeds: int) -> tuple[Verdict, str] | None:
    try:
        expected = oracle.expectations(program, call, seeds)
    except oracle.Undefined:
        return None
    try:
        outputs = run(*(each.clone() for each in call.values()))
    except Exception as error:
        return ("failed", root_cause(error)) if expected else None
    if expected is None:
        return None if _is_marked_invalid(outputs) else ("wrong", "eager raises an error")
    if len(outputs) != len(expected):
        return "wrong", f"it gives {len(outputs)} outputs, not {len(expected)}"
    for name, want, got in zip(program.outputs, expected, outputs, strict=True):
        if difference := want.difference(got):
            return "wrong", f"{name}: {difference}"
    return None


def _calls_that_fit(program: Program, exported: ExportedProgram) -> list[int]:
    """Export may have fixed a size, or put a condition on it."""
    if not any(program.dynamic_sizes()):
        return list(range(len(program.calls)))
    module, fitting = exported.module(), []
    for position, call in enumerate(program.calls):
        try:
            module(*call.values())
        except Exception as error:
            if isinstance(error, AssertionError) or oracle.eager(program, call):
                continue
        fitting.append(position)
    return fitting


def _attempt(target: Target, program: Program) -> Outcome:
    try:
        exported = program.export()
        positions = _calls_that_fit(program, exported)
    except Exception as error:
        return Outcome("skipped", root_cause(error))
    try:
        lowered = pipeline(target=target).run(exported).program
        run = target.run(lowered) if target.run else lowered.module()
    except LoweringError as error:
        return Outcome("refused", str(error))
    except Exception as error:
        return Outcome("failed", root_cause(error))
    for position in positions:
        # A few runs may all round alike by chance, so a finding must stand against more.
        judge = functools.partial(_judge, run, program, program.calls[position])
        if found := judge(seeds=3) and judge(seeds=16):
            return Outcome(*found, position)
    return Outcome("passed")


def _attempt_all(target: Target, programs: Sequence[Program]) -> list[Outcome]:
    torch.set_num_threads(1)
    return [_attempt(target, program) for program in programs]


def warm_up() -> None:
    """The first lowering loads every decomposition."""
    example = torch.ones(3, 2), torch.ones(2, 2)
    program = Program({"v": "(a @ b).amax(0)"}, ["v"], {}, [dict(zip("ab", example, strict=True))])
    pipeline(target="minimal").run(program.export())


def outcomes(target: Target, programs: Sequence[Program], timeout: float) -> list[Outcome]:
    """They share a process. If that crashes or hangs, each runs again in its own."""
    preload = (*target.preload, "metas.compat.listings:list_onnx_translations_once")
    try:
        job = _attempt_all, target, programs
        return run_isolated(
            *job,
            timeout=timeout + 2 * (len(programs) - 1),
            preload=(*preload, f"{__name__}:warm_up"),
        )
    except RuntimeFailure as failure:
        if len(programs) == 1:
            return [Outcome("failed", str(failure), len(programs[0].calls) - 1)]
    return [each for program in programs for each in outcomes(target, [program], timeout)]
