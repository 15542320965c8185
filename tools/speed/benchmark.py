"""The backend beside eager and stock Inductor: `python -m tools.speed.benchmark`."""

import functools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import torch
from torch import Tensor
from torch._inductor.utils import fresh_cache

from decomps.inductor.tuning import steps, stopwatch
from decomps.inductor.tuning.steps import Step
from decomps.inductor.tuning.trial import SHARE_IN_16_BITS, placed
from tools.speed import chart, models

ROWS = 1 << 14
BACKENDS = ("inductor", "decomps")
WORKLOADS: dict[str, tuple[Callable[[int, int], Step], int]] = {
    "jagged padding": (steps.jagged_padding, 64),
    "jagged pointwise": (steps.jagged_pointwise, 64),
    "jagged select": (steps.jagged_select, 64),
    "jagged softmax": (steps.jagged_softmax, 64),
    "jagged products": (steps.jagged_products, 32),
    "mean bag": (steps.bag, 64),
    "segment mean": (steps.segments, 64),
    "pdist": (steps.pdist, 64),
    "grid sample 2-D": (steps.warp, 8),
    "grid sample 3-D": (functools.partial(steps.warp, axes=3), 4),
    "cross entropy": (steps.cross_entropy, 256),
    "CTC": (steps.ctc, 64),
    "DLRM": (models.dlrm, 64),
    "HSTU": (models.hstu, 64),
}
_FLOAT32_ONLY = re.compile("pointwise|pdist|grid|CTC")
"""Eager has no kernel in bfloat16, or 16 bits cannot hold the positions."""
_FIRST_COMPILATION = """
import sys, time, torch
start = time.perf_counter()
x = torch.randn(99, requires_grad=True)
torch.compile(lambda x: x.sin().sum(), backend=sys.argv[1])(x).backward()
print(time.perf_counter() - start)
"""


def start_up_seconds(backend: str) -> float:
    """What the first compilation on a machine costs, however small its graph."""
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "TMPDIR": folder, "TORCHINDUCTOR_CACHE_DIR": folder}
        command = [sys.executable, "-c", _FIRST_COMPILATION, backend]
        return float(subprocess.check_output(command, env=env, text=True).split()[-1])


def _assert_as_right_as_eager(ours: list[Tensor], eager: list[Tensor], exact: list[Tensor]) -> None:
    """Rounding to 16 bits flips some ReLUs, in eager too, and with them whole gradients."""
    for got, theirs, want in zip(ours, eager, exact, strict=True):
        error, allowed = ((t - want).abs().max() for t in (got, theirs))
        assert error <= max(1.1 * allowed, SHARE_IN_16_BITS * want.abs().max()), error


def measure(
    step: Step, device: str, dtype: str = "float32", dynamic: bool = False
) -> dict[str, dict[str, float]]:
    inputs = placed(step.inputs, device, dtype)
    expected = stopwatch.train(step.loss, placed(inputs, device, "float32"))
    torch._dynamo.reset()
    runners, seconds = {"eager": step.loss}, {}
    for backend in BACKENDS:
        with fresh_cache():
            start = time.perf_counter()
            runners[backend] = torch.compile(step.loss, backend=backend, dynamic=dynamic)
            results = stopwatch.train(runners[backend], inputs)
            seconds[backend] = time.perf_counter() - start
        if dtype == "float32":
            stopwatch.assert_agree(results, expected)
        elif backend == "decomps":  # the kernels that stock Inductor calls add in 16 bits
            _assert_as_right_as_eager(results, stopwatch.train(step.loss, inputs), expected)
    return {
        "step_ms": stopwatch.milliseconds(runners, inputs),
        "peak_mb": {name: stopwatch.peak_megabytes(run, inputs) for name, run in runners.items()},
        "compile_s": seconds,
    }


def _gain(row: dict[str, Any]) -> float:
    eager, stock, ours = row["step_ms"].values()
    return float(min(eager, stock) / ours)


def _line(row: dict[str, Any]) -> str:
    eager, stock, ours = row["step_ms"].values()
    memory = row["peak_mb"]
    cells = [row["step"], row["scale"], *(f"{ms:.{ms < 100:d}f}" for ms in (eager, stock, ours))]
    cells += [f"{_gain(row):.2f}", f"{memory['eager']:.0f}"]
    cells += [f"{memory[backend] / memory['eager']:.2f}" for backend in BACKENDS]
    cells += [f"{seconds:.1f}" for seconds in row["compile_s"].values()]
    return f"| {' | '.join(map(str, cells))} |"


@click.command()
@click.option("--only", default="", help="Steps that match this regular expression.")
@click.option("--scale", "scales", multiple=True, default=(1, 10), type=click.IntRange(min=1))
@click.option("--device", default="cpu", type=click.Choice(["cpu", "cuda"]))
@click.option("--dtype", default="float32", type=click.Choice(["float32", "bfloat16"]))
@click.option("--dynamic", is_flag=True, help="Compile with symbolic sizes.")
@click.option("--threads", default=torch.get_num_threads(), type=click.IntRange(min=1))
@click.option("--start-up", is_flag=True, help="Also time the first compilation on a machine.")
@click.option("--json", "report", type=click.File("w"), help="Write every figure to this file.")
@click.option("--chart", "picture", type=click.Path(path_type=Path), help="Draw the step times.")
def main(
    only: str,
    scales: list[int],
    device: str,
    dtype: str,
    dynamic: bool,
    threads: int,
    start_up: bool,
    report: Any,
    picture: Path | None,
) -> None:
    """Print step time, peak memory and compile time as a Markdown table."""
    warnings.simplefilter("ignore")
    names = [name for name in WORKLOADS if re.search(only, name)]
    names = [name for name in names if dtype == "float32" or not _FLOAT32_ONLY.search(name)]
    if not names:
        raise click.UsageError(f"no step matches {only!r}")
    torch.set_num_threads(threads)
    first = {backend: round(start_up_seconds(backend), 1) for backend in BACKENDS if start_up}
    if start_up:
        click.echo(f"First compilation, in seconds: {first}\n")
    measure(steps.gather(64, 3), device)  # this process pays that here
    columns = ["Step", "Size", "Eager ms", "Stock ms", "Ours ms", "Gain", "Eager MB"]
    columns += ["Stock memory", "Our memory", "Stock compile s", "Our compile s"]
    click.echo(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    rows = []
    for name in names:
        build, width = WORKLOADS[name]
        for scale in scales:
            torch.manual_seed(0)
            figures = measure(build(scale * ROWS, width), device, dtype, dynamic)
            rows.append({"step": name, "scale": scale, **figures})
            click.echo(_line(rows[-1]))
    mean, lowest = statistics.geometric_mean(map(_gain, rows)), min(rows, key=_gain)
    click.echo(f"\nGain: geometric mean {mean:.2f}, lowest {_gain(lowest):.2f} ({lowest['step']})")
    if report:
        json.dump({"version": 1, "start_up_s": first, "steps": rows}, report, indent=1)
    if picture:
        chart.draw(rows, picture)


if __name__ == "__main__":
    main()
