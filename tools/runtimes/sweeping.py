"""Many programs on several runtimes, stock and ours, each in a process of its own."""

import argparse
import collections
import concurrent.futures
import json
import multiprocessing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import decomps
import metas
from decomps.runtimes.isolation import RuntimeFailure, in_a_child, root_cause
from tools.runtimes import setup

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


def measure(
    capture: Callable[[str], Any], judge: Callable[..., Verdict], name: str, runs: Runs
) -> dict[str, Verdict]:
    def all_runs() -> dict[str, Verdict]:
        try:
            captured = capture(name)
        except Exception as error:
            return {" ".join(run): ("unexported", root_cause(error)[:200]) for run in runs}
        return {" ".join(run): one_run(*run, captured) for run in runs}

    def one_run(place: str, way: str, captured: Any) -> Verdict:
        def work() -> Verdict:
            if way == "stock":
                metas.uninstall()
                decomps.uninstall()
            return judge(name, place, way, captured)

        try:
            return in_a_child(work, _SECONDS)
        except RuntimeFailure as failure:
            return "failed", str(failure)

    try:
        return in_a_child(all_runs, _SECONDS * (len(runs) + 1))
    except RuntimeFailure as failure:
        return {" ".join(run): ("unexported", str(failure)) for run in runs}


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
    options = parser.parse_args()
    if not options.xnnpack:
        setup.without_delegates()
    return options


def sweep(
    names: Sequence[str], work: Callable[[str, Runs], dict[str, Verdict]], options: Any
) -> None:
    results = json.loads(options.results.read_bytes()) if options.results.exists() else {}
    options.results.parent.mkdir(exist_ok=True)

    def runs_of(name: str) -> Runs:
        known = results.get(name, {}) if options.unfinished else {}
        runs = ((place, way) for place in options.places for way in options.ways)
        return [run for run in runs if known.get(" ".join(run), ["new"])[0] != "ok"]

    forking = multiprocessing.get_context("fork")
    with concurrent.futures.ProcessPoolExecutor(options.jobs, forking) as pool:
        jobs = {pool.submit(work, name, runs): name for name in names if (runs := runs_of(name))}
        for job in concurrent.futures.as_completed(jobs):
            results.setdefault(jobs[job], {}).update(job.result())
            for run, (verdict, why) in job.result().items():
                print(f"{jobs[job]}: {run}: {verdict} {why}", flush=True)
            options.results.write_text(json.dumps(results, indent=1), encoding="utf-8")
    report(results)
