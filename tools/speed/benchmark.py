"""The backend beside eager and stock Inductor: `python -m tools.speed.benchmark`."""

import functools
import json
import os
import re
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
from torch._inductor.utils import fresh_cache

from decomps.tuning import steps, stopwatch
from decomps.tuning.steps import Step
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


def measure(step: Step, device: str) -> dict[str, dict[str, float]]:
    inputs = [t.detach().to(device).requires_grad_(t.requires_grad) for t in step.inputs]
    expected = stopwatch.train(step.loss, inputs)
    torch._dynamo.reset()
    runners, seconds = {"eager": step.loss}, {}
    for backend in BACKENDS:
        with fresh_cache():
            start = time.perf_counter()
            runners[backend] = torch.compile(step.loss, backend=backend, dynamic=False)
            results = stopwatch.train(runners[backend], inputs)
            seconds[backend] = time.perf_counter() - start
        stopwatch.assert_agree(results, expected)
    return {
        "step_ms": stopwatch.milliseconds(runners, inputs),
        "peak_mb": {name: stopwatch.peak_megabytes(run, inputs) for name, run in runners.items()},
        "compile_s": seconds,
    }


def _line(row: dict[str, Any]) -> str:
    eager, stock, ours = row["step_ms"].values()
    memory = row["peak_mb"]
    cells = [row["step"], row["scale"], *(f"{ms:.{ms < 100:d}f}" for ms in (eager, stock, ours))]
    cells += [f"{min(eager, stock) / ours:.2f}", f"{memory['eager']:.0f}"]
    cells += [f"{memory[backend] / memory['eager']:.2f}" for backend in BACKENDS]
    cells += [f"{seconds:.1f}" for seconds in row["compile_s"].values()]
    return f"| {' | '.join(map(str, cells))} |"


@click.command()
@click.option("--only", default="", help="Steps that match this regular expression.")
@click.option("--scale", "scales", multiple=True, default=(1, 10), type=click.IntRange(min=1))
@click.option("--device", default="cpu", type=click.Choice(["cpu", "cuda"]))
@click.option("--json", "report", type=click.File("w"), help="Write every figure to this file.")
@click.option("--chart", "picture", type=click.Path(path_type=Path), help="Draw the step times.")
def main(only: str, scales: list[int], device: str, report: Any, picture: Path | None) -> None:
    """Print step time, peak memory and compile time as a Markdown table."""
    warnings.simplefilter("ignore")
    names = [name for name in WORKLOADS if re.search(only, name)]
    if not names:
        raise click.UsageError(f"no step matches {only!r}")
    start_up = {backend: round(start_up_seconds(backend), 1) for backend in BACKENDS}
    click.echo(f"First compilation, in seconds: {start_up}\n")
    measure(steps.gather(64, 3), device)  # this process pays that here
    columns = ["Step", "Size", "Eager ms", "Stock ms", "Ours ms", "Gain", "Eager MB"]
    columns += ["Stock memory", "Our memory", "Stock compile s", "Our compile s"]
    click.echo(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    rows = []
    for name in names:
        build, width = WORKLOADS[name]
        for scale in scales:
            torch.manual_seed(0)
            rows.append(
                {"step": name, "scale": scale, **measure(build(scale * ROWS, width), device)}
            )
            click.echo(_line(rows[-1]))
    if report:
        json.dump({"version": 1, "start_up_s": start_up, "steps": rows}, report, indent=1)
    if picture:
        chart.draw(rows, picture)


if __name__ == "__main__":
    main()
