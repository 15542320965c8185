"""50 steps of three pretrained models on a runtime, beside eager in float32 and in float64.

python -m tools.training.fidelity [RUNTIME ...] [--only REGEX] [--steps N]

Eager is given the dropout masks of the step's key. Nothing else of it goes through this library.
"""

import argparse
import re
import statistics
import sys
import tempfile
from pathlib import Path

import torch

from decomps.blocks import generator
from decomps.runtimes.isolation.client import run_isolated
from decomps.training.rng import keyed_rng
from tools.training import shipped
from tools.training.workloads import WORKLOADS, Batch, Workload, eager_step, quieten

_SECONDS = 7200


def eager_losses(workload: Workload, batches: list[Batch], dtype: torch.dtype) -> list[float]:
    model, optimizer = workload.fresh(dtype)
    key, losses = generator.new_key(), []
    for batch in batches:
        cast = {name: t.to(dtype) if t.is_floating_point() else t for name, t in batch.items()}
        with keyed_rng(key):
            losses.append(eager_step(model, optimizer, cast))
        key = generator.next_key(key)
    return losses


def shipped_losses(workload: Workload, batches: list[Batch], runtime: str) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        model, optimizer = workload.fresh()
        shipped.save(model, batches[0], optimizer, runtime, Path(scratch))
        return list(map(shipped.trainer(Path(scratch)), batches))


def _gap(one: list[float], other: list[float]) -> float:
    return torch.tensor([a - b for a, b in zip(one, other, strict=True)]).abs().max().item()


def measure(name: str, runtimes: list[str], steps: int) -> bool:
    """Whether the loss falls, and stays within 4 times eager's own distance from float64."""
    workload, is_well = WORKLOADS[name], True
    batches = workload.batches(steps)
    plain, exact = (
        run_isolated(eager_losses, workload, batches, dtype, timeout=_SECONDS)
        for dtype in (torch.float32, torch.float64)
    )
    for runtime in runtimes:
        losses = run_isolated(shipped_losses, workload, batches, runtime, timeout=_SECONDS)
        first, last = statistics.mean(losses[:5]), statistics.mean(losses[-5:])
        gaps = [_gap(losses, plain), _gap(losses, exact), _gap(plain, exact)]
        columns = " | ".join(f"{gap:.1e}" for gap in gaps)
        print(f"| {name} | {runtime} | {first:.3f} | {last:.3f} | {columns} |", flush=True)
        is_well &= last < first and gaps[1] <= 4 * gaps[2]
    return is_well


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtimes", nargs="*", default=["onnxruntime"])
    parser.add_argument("--only", default="")
    parser.add_argument("--steps", type=int, default=50)
    options = parser.parse_args()
    quieten()
    print("| Model | Runtime | First 5 | Last 5 | From eager | From float64 | Eager from float64 |")
    names = [name for name in WORKLOADS if re.search(options.only, name)]
    sys.exit(not all([measure(name, options.runtimes, options.steps) for name in names]))  # noqa: C419


if __name__ == "__main__":
    main()
