"""Step time, peak memory and time to export of three pretrained models, beside torch's own ways.

python -m tools.training.benchmark [--only REGEX] [--threads N] [--ways WAY ...]

Each way has a process of its own. They take turns, so that a slow minute of the machine hits all.
It needs Linux, and a C++ compiler for `torch.compile`. Run nothing else while this measures.
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
import pkgutil
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

import decomps
from decomps.lowering.targets import runtime_names
from tools.training import shipped
from tools.training.workloads import WORKLOADS, Batch, eager_step, quieten

PEERS = ("eager", "fused", "compiled")
_WARM_UP, _ROUNDS = 3, 15
_worker: dict[str, Any] = {}


def _megabytes(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text("ascii"))
    assert found is not None
    return int(found[1]) / 1024


def _set_up(threads: int, cache: Path) -> None:
    quieten()
    torch.set_num_threads(threads)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)


def _export(name: str, runtime: str, folder: Path) -> float:
    model, optimizer = WORKLOADS[name].fresh()
    batch, start = WORKLOADS[name].batches(1)[0], time.perf_counter()
    shipped.save(model, batch, optimizer, runtime, folder)
    return time.perf_counter() - start


def _prepare(name: str, way: str, folder: Path) -> None:
    """The libraries are imported first, and their memory is not counted."""
    if way in PEERS:
        WORKLOADS[name].import_libraries()
    else:
        for module in decomps.find_target(way).preload:
            pkgutil.resolve_name(module)
    _worker["idle"] = _megabytes("VmRSS")
    if way not in PEERS:
        _worker["step"] = shipped.trainer(folder)
        return
    model, optimizer = WORKLOADS[name].fresh(fused=way != "eager")
    forward = torch.compile(model) if way == "compiled" else model
    _worker["step"] = functools.partial(eager_step, forward, optimizer)


def _timed_step(batch: Batch) -> float:
    start = time.perf_counter()
    _worker["step"](batch)
    seconds = time.perf_counter() - start
    time.sleep(0.2)  # its threads spin for a while, at the cost of the next way
    return seconds


def _growth() -> float:
    return _megabytes("VmHWM") - _worker["idle"]


def measure(name: str, ways: list[str], threads: int, scratch: Path) -> None:
    def process() -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(1, context, _set_up, (threads, scratch / "cache"))

    exports = {}
    for runtime in (way for way in ways if way not in PEERS):
        with process() as exporter:
            exports[runtime] = exporter.submit(_export, name, runtime, scratch / runtime).result()
    with contextlib.ExitStack() as stack:
        workers = {way: stack.enter_context(process()) for way in ways}
        for way, worker in workers.items():
            worker.submit(_prepare, name, way, scratch / way).result()
        rounds = [
            {way: worker.submit(_timed_step, batch).result() for way, worker in workers.items()}
            for batch in WORKLOADS[name].batches(_WARM_UP + _ROUNDS)
        ]
        memory = {way: worker.submit(_growth).result() for way, worker in workers.items()}
    exports |= {"compiled": rounds[0]["compiled"]} if "compiled" in ways else {}
    for way in ways:
        seconds = statistics.median(each[way] for each in rounds[_WARM_UP:])
        ratio = statistics.median(each[way] / each[ways[0]] for each in rounds[_WARM_UP:])
        step = f"{1e3 * seconds:.0f} ms | {ratio:.2f}"
        peak = f"{memory[way]:.0f} MB | {memory[way] / memory[ways[0]]:.2f}"
        export = f"{exports[way]:.0f} s" if way in exports else ""
        print(f"| {name} | {way} | {step} | {peak} | {export} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    parser.add_argument("--threads", type=int, default=multiprocessing.cpu_count())
    ways = [*PEERS, *runtime_names()]
    parser.add_argument("--ways", nargs="+", choices=ways, default=[*PEERS, "onnxruntime"])
    options = parser.parse_args()
    quieten()
    print("| Model | Way | Step | Ratio | Peak memory | Ratio | Export or compilation |")
    for name in (each for each in WORKLOADS if re.search(options.only, each)):
        with tempfile.TemporaryDirectory() as scratch:
            measure(name, options.ways, options.threads, Path(scratch))


if __name__ == "__main__":
    main()
