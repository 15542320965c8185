"""Many programs on several runtimes, stock and ours, each in a process of its own."""

import argparse
import collections
import concurrent.futures
import importlib
import json
import logging
import multiprocessing
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import decomps
import metas
from decomps.lowering.targets import runtime_names
from decomps.runtimes import Runtime
from decomps.runtimes.discovery import find_runtime
from decomps.runtimes.isolation.client import RuntimeFailure, run_isolated
from metas.compat.listings import list_onnx_translations_once

WAYS = ("stock", "ours")
Verdict = tuple[str, str]
"""`ok`, `wrong`, `failed`, or `unexported` if torch cannot export the program; and why."""
Runs = Sequence[tuple[str, str]]
_SECONDS = 240


def compare(
    got: Sequence[Tensor], expected: Sequence[Tensor], forms_only: bool = False, atol: float = 1e-4
) -> Verdict:
    forms = [[(t.shape, t.dtype) for t in each] for each in (got, expected)]
    if forms[0] != forms[1]:
        return "wrong", f"{forms[0]} for {forms[1]}"
    try:
        if not forms_only:
            torch.testing.assert_close(got, expected, rtol=1e-3, atol=atol, equal_nan=True)
    except AssertionError as error:
        return "wrong", " ".join(str(error).split())
    return "ok", ""


def warm_up() -> None:
    """For the process that starts the jobs."""
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    decomps.table()
    list_onnx_translations_once()


def runtime_named(name: str, xnnpack: bool) -> Runtime:
    return find_runtime(name) if xnnpack else find_runtime(name).without_delegates()


def _capture(suite: str, name: str, options: Any) -> None:
    importlib.import_module(suite).capture(name, options)


def _judge(suite: str, name: str, place: str, way: str, options: Any) -> Verdict:
    module = importlib.import_module(suite)
    captured = module.capture(name, options)
    if way == "stock":
        metas.uninstall()
        decomps.uninstall()
    return module.judge(name, place, way, captured, options)


def measure(suite: str, name: str, runs: Runs, options: Any) -> dict[str, Verdict]:
    """`suite` is a module with `capture` and `judge`, and with `PRELOAD` for slow imports."""
    runtimes = [find_runtime(place) for place in options.places if place in runtime_names()]
    preload = [suite, *importlib.import_module(suite).PRELOAD]
    preload += [*(name for each in runtimes for name in each.preload), f"{__name__}:warm_up"]

    def verdict(on_failure: str, *job: Any) -> Verdict:
        try:
            return run_isolated(*job, options, timeout=_SECONDS, preload=preload)
        except RuntimeFailure as failure:
            return on_failure, str(failure)

    unexported = verdict("unexported", _capture, suite, name)
    return {" ".join(r): unexported or verdict("failed", _judge, suite, name, *r) for r in runs}


def report(results: dict[str, dict[str, Verdict]]) -> None:
    for run in sorted({run for verdicts in results.values() for run in verdicts}):
        counts = collections.Counter(v[run][0] for v in results.values() if run in v)
        total = counts.total() - counts["unexported"]
        share = counts["ok"] / max(total, 1)
        print(f"{run}: {counts['ok']} of {total} ({share:.1%}), {counts['wrong']} wrong")


def parse(parser: argparse.ArgumentParser, results: Path) -> argparse.Namespace:
    """`parser` must have the argument `places`."""
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--only", default="")
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--results", type=Path, default=results)
    parser.add_argument(
        "--unfinished", action="store_true", help="pass over what is ok in the file"
    )
    parser.add_argument("--xnnpack", action="store_true", help="takes ExecuTorch 4 times as long")
    return parser.parse_args()


def sweep(suite: str, names: Sequence[str], options: Any) -> None:
    torch.set_num_threads(1)
    results = json.loads(options.results.read_bytes()) if options.results.exists() else {}
    options.results.parent.mkdir(exist_ok=True)

    def runs_of(name: str) -> Runs:
        known = results.get(name, {}) if options.unfinished else {}
        runs = ((place, way) for place in options.places for way in options.ways)
        return [run for run in runs if known.get(" ".join(run), ["new"])[0] != "ok"]

    with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
        jobs = {
            pool.submit(measure, suite, name, runs, options): name
            for name in names
            if (runs := runs_of(name))
        }
        for job in concurrent.futures.as_completed(jobs):
            results.setdefault(jobs[job], {}).update(job.result())
            for run, (verdict, why) in job.result().items():
                print(f"{jobs[job]}: {run}: {verdict} {why}", flush=True)
            options.results.write_text(json.dumps(results, indent=1), encoding="utf-8")
    report(results)
