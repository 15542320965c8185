"""The backend beside eager and stock Inductor: `python -m tools.speed.benchmark`."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import click
import torch
from torch import Tensor
from torch._inductor.utils import fresh_cache

from decomps.inductor.tuning import timing, workloads
from decomps.inductor.tuning.comparison import SHARE_IN_16_BITS, moved_to
from decomps.inductor.tuning.workloads import Workload
from tools.speed import chart
from tools.speed.workloads import WORKLOADS

BACKENDS = ("inductor", "decomps")
_FLOAT32_ONLY = re.compile("t-SNE|tri-plane|registration|handwriting")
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
    step: Workload, device: str, dtype: str = "float32", dynamic: bool = False
) -> dict[str, dict[str, float]]:
    inputs = moved_to(step.inputs, device, dtype)
    expected = timing.train(step.loss, moved_to(inputs, device, "float32"))
    torch._dynamo.reset()
    runners, seconds = {"eager": step.loss}, {}
    for backend in BACKENDS:
        with fresh_cache():
            start = time.perf_counter()
            runners[backend] = torch.compile(step.loss, backend=backend, dynamic=dynamic)
            results = timing.train(runners[backend], inputs)
            seconds[backend] = time.perf_counter() - start
        if dtype == "float32":
            timing.assert_agree(results, expected)
        elif backend == "decomps":  # the kernels that stock Inductor calls add in 16 bits
            _assert_as_right_as_eager(results, timing.train(step.loss, inputs), expected)
    return {
        "step_ms": timing.milliseconds(runners, inputs),
        "peak_mb": {name: timing.peak_megabytes(run, inputs) for name, run in runners.items()},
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
@click.option("--scale", "scales", multiple=True, default=(1,), type=click.IntRange(min=1))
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
    measure(workloads.gather(64, 3), device)  # this process pays that here
    columns = ["Workload", "Size", "Eager ms", "Stock ms", "Ours ms", "Gain", "Eager MB"]
    columns += ["Stock memory", "Our memory", "Stock compile s", "Our compile s"]
    click.echo(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    rows = []
    for name in names:
        for scale in scales:
            torch.manual_seed(0)
            figures = measure(WORKLOADS[name](scale), device, dtype, dynamic)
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
