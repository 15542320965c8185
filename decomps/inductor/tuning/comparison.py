"""Timing a step in each of the ways that the backend can run it."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.inductor import policy
from decomps.inductor.backend import compile_graph
from decomps.inductor.codegen import stock
from decomps.inductor.policy import SCATTER
from decomps.inductor.policy.row import Choice, Row
from decomps.inductor.tuning import timing
from decomps.inductor.tuning.calls import calls_of
from decomps.inductor.tuning.cases import Case
from decomps.inductor.tuning.workloads import Workload
from metas.compat.patching import patched

_SLACK_MB = 0.25
_PROBE_ROWS, _FEWEST_ROWS, _MOST_ELEMENTS = 512, 32, 1 << 23
SHARE_IN_16_BITS = 5e-2


def _with_figures(row: Row, figures: dict[str, Any]) -> Row:
    return dataclasses.replace(row, **figures)


@contextlib.contextmanager
def forcing(
    case: Case, choice: Choice, device: str = "cpu", dtype: str = "float32"
) -> Iterator[None]:
    """A policy that makes `choice` for the case's ops. Others run as they would anyway."""
    rows = [_with_figures(case.row(device, dtype), {f"{choice}_ms": 1.0})]
    rows += [row for row in policy.rows() if (row.ops, row.when) != (rows[0].ops, case.when)]
    with patched(policy, rows=lambda: tuple(rows)):
        yield


def moved_to(tensors: Sequence[Tensor], device: str, dtype: str) -> list[Tensor]:
    def moved(t: Tensor) -> Tensor:
        return t.detach().to(device, getattr(torch, dtype) if t.is_floating_point() else t.dtype)

    return [moved(t).requires_grad_(t.requires_grad) for t in tensors]


def build(case: Case, rows: int, width: int, device: str, dtype: str) -> Workload:
    torch.manual_seed(0)
    loss, inputs = case.step(rows, width)
    return Workload(loss, moved_to(inputs, device, dtype))


def seen_in(case: Case, step: Workload) -> Row:
    """The row for the step's first call of the case's ops."""
    return next(row for each, row in calls_of(lambda: timing.train(*step)) if each == case)


def _choices(case: Case) -> list[Choice]:
    if case.ops == SCATTER:
        return ["inductor", "ours"]
    decomposed = {str(op).rpartition(".")[0] for op in stock.decompositions()} | {"aten.embedding"}
    choices: list[Choice] = (
        ["kernel", "inductor"] if decomposed & {*case.ops.split()} else ["kernel"]
    )
    return [*choices, "ours"] if case.has_ours else choices


class Comparison:
    """One loss, compiled for each choice."""

    def __init__(self, case: Case, loss: timing.Loss) -> None:
        torch._dynamo.reset()
        self.case, self.loss = case, loss
        self.compiled = {
            # Each partial is a new backend to Dynamo, so the choices share no code.
            choice: torch.compile(loss, backend=functools.partial(compile_graph), fullgraph=True)
            for choice in _choices(case)
        }

    def _check(self, inputs: Sequence[Tensor], row: Row) -> None:
        """Kernels add 16-bit floats in 16 bits, so only ours is compared, with float32."""
        is_narrow = getattr(torch, row.dtype).itemsize == 2
        wide = moved_to(inputs, row.device, "float32") if is_narrow else inputs
        expected = timing.train(self.loss, wide)
        for choice, run in self.compiled.items():
            with forcing(self.case, choice, row.device, row.dtype):
                results = timing.train(run, inputs)
            if not is_narrow:
                timing.assert_agree(results, expected)
            elif choice == "ours":
                timing.assert_agree([t.float() for t in results], expected, SHARE_IN_16_BITS)

    def timed(self, inputs: Sequence[Tensor], row: Row) -> Row:
        """`row`, with the figures for these inputs."""
        self._check(inputs, row)
        times = timing.milliseconds(self.compiled, inputs, seconds=0.5)  # type: ignore[arg-type]
        figures = {f"{choice}_ms": float(f"{ms:.3g}") for choice, ms in times.items()}
        if self.case.has_ours and self.case.ops != SCATTER:
            runs = (self.compiled["ours"], self.loss)
            ours, eager = (timing.peak_megabytes(run, inputs) + _SLACK_MB for run in runs)
            figures["memory"] = float(f"{ours / eager:.3g}")
        return _with_figures(row, figures)


def measure(case: Case, row: Row) -> Row:
    """The figures of a step that has the row's width, and its size up to a limit."""
    setting = (row.width, row.device, row.dtype)
    probe = seen_in(case, build(case, _PROBE_ROWS, *setting))
    rows = _PROBE_ROWS * min(row.size, _MOST_ELEMENTS) // probe.size
    loss, inputs = build(case, max(rows, _FEWEST_ROWS), *setting)
    return Comparison(case, loss).timed(inputs, row)
