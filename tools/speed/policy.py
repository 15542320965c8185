"""Measure what the backend's policy is read from: `python -m tools.speed.policy [--write]`."""

import contextlib
import csv
import dataclasses
import functools
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TextIO
from unittest import mock

import click
import torch
from torch._inductor.decomposition import select_decomp_table
from torch.utils._python_dispatch import TorchDispatchMode

from decomps.inductor import policy
from decomps.inductor.backend import compile_graph
from decomps.inductor.policy import Choice, Row
from tools.speed import steps, stopwatch
from tools.speed.steps import Step

_ELEMENTS = (1 << 20, 1 << 14, 1 << 17, 1 << 23)
"""The first is compiled, with a symbolic number of rows, and serves the others."""
_SLACK_MB = 0.25
_SCATTER = "aten.index_put"


@dataclasses.dataclass(frozen=True)
class Case:
    """Ops that are decided together, and a step that uses them."""

    ops: str
    step: Callable[[int, int], Step]
    when: str = ""
    widths: Sequence[int] = (1, 5, 64)
    has_ours: bool = True
    scales: bool = True
    """False where a scatter on one thread does much of the work."""


def _jagged(*names: str) -> str:
    return " ".join(f"fbgemm.{name}" for name in names)


def _warp(axes: int, mode: str, number: int, widths: Sequence[int]) -> Case:
    ops = f"aten.grid_sampler_{axes}d aten.grid_sampler_{axes}d_backward"
    step = functools.partial(steps.warp, axes=axes, mode=mode)
    return Case(ops, step, f"interpolation_mode={number}", widths, has_ours=mode == "bilinear")


_SEGMENTS = "aten.segment_reduce aten._segment_reduce_backward"
CASES = [
    Case(_SCATTER, steps.gather, scales=False),
    Case(
        _jagged("jagged_to_padded_dense_forward", "jagged_to_padded_dense_backward")
        + " fbgemm.dense_to_jagged_forward",
        steps.jagged_padding,
    ),
    Case(
        _jagged("jagged_dense_elementwise_mul_forward", "jagged_dense_elementwise_mul_backward")
        + " fbgemm.jagged_dense_elementwise_add_jagged_output",
        steps.jagged_pointwise,
    ),
    Case(
        _jagged("jagged_index_select_2d_forward_v2", "jagged_index_add_2d_forward_v2"),
        steps.jagged_select,
        scales=False,
    ),
    Case(
        _jagged("jagged_softmax_forward", "jagged_softmax_backward"),
        steps.jagged_softmax,
        scales=False,
    ),
    Case(
        _jagged("jagged_dense_bmm_forward", "jagged_jagged_bmm_forward"),
        steps.jagged_products,
        widths=(5, 64),
        scales=False,
    ),
    Case(
        _jagged(*(f"batched_dense_vec_jagged_2d_mul_{way}" for way in ("forward", "backward"))),
        steps.jagged_weighted_sum,
        widths=(5, 64),
        scales=False,
    ),
    Case("aten._embedding_bag", steps.bag, "mode=0|1", (5, 64), scales=False),
    Case("aten._embedding_bag_backward", steps.bag, "mode=0|1"),
    Case("aten._embedding_bag_per_sample_weights_backward", steps.bag_weights, widths=(5, 64)),
    *(
        Case(
            "aten.embedding aten.embedding_dense_backward",
            functools.partial(steps.embedding, by_frequency=flag),
            f"scale_grad_by_freq={flag}",
            (5, 64),
        )
        for flag in (False, True)
    ),
    Case(_SEGMENTS, steps.segments, "reduce=sum|mean"),
    Case(_SEGMENTS, functools.partial(steps.segments, reduce="max"), "reduce=max|min", (1, 64)),
    Case("aten._pdist_backward", steps.pdist, "p=2", (3, 64)),
    Case("aten._cdist_backward", steps.cdist, "p=2", (3, 64)),
    _warp(2, "bilinear", 0, (1, 3, 8, 32)),
    _warp(2, "nearest", 1, (3,)),
    _warp(2, "bicubic", 2, (3,)),
    _warp(3, "bilinear", 0, (1, 4, 16)),
    Case("aten.nll_loss_backward", steps.cross_entropy, widths=(10, 256)),
    Case("aten._ctc_loss aten._ctc_loss_backward", steps.ctc, widths=(32, 512)),
]


def _row(case: Case, device: str, figures: dict[str, float], width: int = 1, size: int = 1) -> Row:
    blank: dict[str, Any] = dict.fromkeys(("kernel_ms", "inductor_ms", "ours_ms", "memory"))
    names, threads = tuple(case.ops.split()), torch.get_num_threads()
    return Row(
        names, case.when, device, "float32", threads, case.scales, width, size, **blank | figures
    )


@contextlib.contextmanager
def forcing(case: Case, choice: Choice, device: str = "cpu") -> Iterator[None]:
    """A policy that makes `choice` for the case's ops. Scatters run as we would have them."""
    rows = [_row(case, device, {f"{choice}_ms": 1.0})]
    if case.ops != _SCATTER:
        rows.append(_row(CASES[0], device, {"ours_ms": 1.0}))
    with mock.patch.object(policy, "rows", lambda: tuple(rows)):
        yield


class _Sizing(TorchDispatchMode):
    """Notes the width and size that the backend will see for the case's first op."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        self.names, self.seen = case.ops.split(), list[tuple[int, int]]()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        outputs = op(*args, **kwargs or {})
        if str(op.overloadpacket) in self.names:
            self.seen.append(policy.width_and_size(op, args, outputs))
        return outputs


def _build(case: Case, elements: int, width: int, device: str) -> Step:
    torch.manual_seed(0)
    loss, inputs = case.step(elements // max(width, 8), width)
    return Step(loss, [t.detach().to(device).requires_grad_(t.requires_grad) for t in inputs])


def _choices(case: Case) -> list[Choice]:
    if case.ops == _SCATTER:
        return ["inductor", "ours"]
    stock = {str(op).rpartition(".")[0] for op in select_decomp_table()} | {"aten.embedding"}
    choices: list[Choice] = ["kernel", "inductor"] if stock & {*case.ops.split()} else ["kernel"]
    return [*choices, "ours"] if case.has_ours else choices


def _measure(case: Case, width: int, device: str) -> Iterator[Row]:
    torch._dynamo.reset()
    built = [_build(case, elements, width, device) for elements in _ELEMENTS]
    loss, first = built[0]
    for tensor, other in zip(first, built[-1].inputs, strict=True):
        for dim in (d for d in range(tensor.ndim) if tensor.shape[d] != other.shape[d]):
            torch._dynamo.maybe_mark_dynamic(tensor, dim)
    compiled = {
        # Each partial is a new backend, so Dynamo does not take one choice's code for another's.
        choice: torch.compile(loss, backend=functools.partial(compile_graph), fullgraph=True)
        for choice in _choices(case)
    }
    for _, inputs in built:
        with _Sizing(case) as sizing:
            expected = stopwatch.train(loss, inputs)
        for choice, run in compiled.items():
            with forcing(case, choice, device):
                stopwatch.assert_agree(stopwatch.train(run, inputs), expected)
        times = stopwatch.milliseconds(compiled, inputs, seconds=0.5)  # type: ignore[arg-type]
        figures = {f"{choice}_ms": float(f"{ms:.3g}") for choice, ms in times.items()}
        if case.has_ours and case.ops != _SCATTER:
            ours, eager = (stopwatch.peak_megabytes(f, inputs) for f in (compiled["ours"], loss))
            figures["memory"] = round((ours + _SLACK_MB) / (eager + _SLACK_MB), 2)
        seen = sizing.seen or [(width, max(t.numel() for t in inputs))]
        yield _row(case, device, figures, *seen[0])


def _write(rows: Sequence[Row], file: TextIO, header: bool = True) -> None:
    writer = csv.writer(file, lineterminator="\n")
    figures = [field.name for field in dataclasses.fields(Row)][1:]
    if header:
        writer.writerow(["choice", *figures, "ops"])
    for row in rows:
        writer.writerow([row.choice, *(getattr(row, name) for name in figures), " ".join(row.ops)])
    file.flush()


@click.command()
@click.option("--only", default="", help="Measure the ops that match this regular expression.")
@click.option("--device", default="cpu", type=click.Choice(["cpu", "cuda"]))
@click.option("--write", is_flag=True, help="Put the new rows into the policy.")
def main(only: str, device: str, write: bool) -> None:
    """Time a step of each group of ops: on its kernels, in stock Inductor, and decomposed."""
    warnings.simplefilter("ignore")
    torch._dynamo.config.recompile_limit = 32
    cases = [case for case in CASES if re.search(only, case.ops)]
    if not cases:
        raise click.UsageError(f"no op matches {only!r}")
    _write([], sys.stdout)
    for case in cases:
        rows = [row for width in case.widths for row in _measure(case, width, device)]
        rows.sort(key=lambda row: (row.width, row.size))
        _write(rows, sys.stdout, header=False)
        if write:
            key = (rows[0].ops, case.when, device)
            known = {(tuple(each.ops.split()), each.when) for each in CASES}
            others = (row for row in policy.rows() if (row.ops, row.when) in known)
            rows += [row for row in others if (row.ops, row.when, row.device) != key]
            with policy.FILE.open("w", newline="", encoding="utf-8") as file:
                _write(sorted(rows, key=lambda row: (row.device, row.ops, row.when)), file)
            policy.rows.cache_clear()


if __name__ == "__main__":
    main()
