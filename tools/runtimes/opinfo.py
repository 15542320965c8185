"""Torch's operator tests on each runtime, forward and backward: stock export beside ours.

python -m tools.runtimes.opinfo [RUNTIME ...] [--ways stock ours] [--only REGEX] [--seed N]

Each entry is one program, which gives the outputs and the gradients for a sample. Results are kept
in a file. Of random and uninitialised results, only shapes and
dtypes are compared.
"""

import argparse
import collections
import concurrent.futures
import json
import multiprocessing
import random
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

import decomps
import metas
from decomps.checking.on_target import draws_random_numbers
from decomps.checking.opinfo import ENTRIES
from decomps.frontends import gradients
from decomps.targets.catalogue import RUNTIMES
from decomps.targets.isolation import RuntimeFailure, in_a_child, root_cause
from decomps.verify.calls import Call, cotangents_for, tensors_in
from tools.runtimes import setup

WAYS = ("stock", "ours")
Verdict = tuple[str, str]
"""`ok`, `wrong`, `failed`, or `unexported` if torch cannot export the entry; and why."""
_SECONDS = 240
_MAX_SIZE = 4096


def _without_choices(name: str, outputs: Any) -> Any:
    """The signs of singular vectors and eigenvectors are free, and so is a null space's basis."""
    if name in ("svd", "linalg.svd"):
        u, s, v = outputs
        count = s.shape[-1]
        return u[..., :count] ** 2, s, (v if name == "svd" else v.mT)[..., :count] ** 2
    return (outputs[0], outputs[1] ** 2) if name == "linalg.eigh" else outputs


def _function(name: str, call: Call) -> Callable[..., list[Tensor]]:
    def run(*tensors: Tensor) -> list[Tensor]:
        given = iter(tensors)
        # A complex tensor stays a constant: not every runtime can be fed one.
        outputs = call(*(t if t.is_complex() else next(given) for t in call.tensors))
        found = tensors_in(_without_choices(name, outputs))
        found = [torch.view_as_real(t.resolve_conj()) if t.is_complex() else t for t in found]
        return [t.float() if t.dtype == torch.bfloat16 else t for t in found]  # numpy has none

    return run


def _samples(name: str, count: int, seed: int) -> list[Call]:
    info = ENTRIES[name]
    dtype = next(
        (d for d in (torch.float32, torch.int64) if d in info.supported_dtypes("cpu")), None
    )
    if dtype is None or "sparse" in name:
        raise ValueError("it has no dense CPU kernel for float32 or int64")
    torch.manual_seed(seed)
    has_gradient = dtype.is_floating_point and info.supports_autograd
    drawn = info.sample_inputs("cpu", dtype, requires_grad=has_gradient)
    calls = [Call(info.op, (each.input, *each.args), each.kwargs) for each in drawn]
    random.Random(f"{seed} {name}").shuffle(calls)
    # An empty or 0-D sample would pass with hardly any work, so the first one is neither.
    first = max(
        calls,
        key=lambda c: all(t.numel() for t in c.tensors) + any(t.numel() > 1 for t in c.tensors),
    )
    return [first, *(each for each in calls if each is not first)][:count]


def capture(name: str, count: int, seed: int) -> tuple[ExportedProgram, list[Tensor], list[Tensor]]:
    """The program, its inputs, and what eager gives for them."""
    parts: list[tuple[Callable[..., Any], int]] = []
    inputs: list[Tensor] = []
    expected: list[Tensor] = []
    for call in _samples(name, count, seed):
        forward, own = _function(name, call), [t for t in call.tensors if not t.is_complex()]
        plain = [t.detach().clone(memory_format=torch.contiguous_format) for t in own]
        is_wanted = [t.requires_grad for t in own]
        outputs = forward(
            *(t.clone().requires_grad_(w) for t, w in zip(plain, is_wanted, strict=True))
        )
        parts.append((forward, len(plain)))
        inputs, expected = inputs + plain, expected + outputs
        if roots := gradients.differentiable(outputs):
            backward = gradients.with_gradients(forward, is_wanted)
            flat = [*(t.clone() for t in plain), *cotangents_for(roots)]
            parts.append((gradients.as_graph(backward, flat), len(flat)))
            inputs, expected = inputs + flat, expected + list(backward(*flat))
    if not expected:
        raise ValueError("it gives no tensor")

    def run_all(*flat: Tensor) -> list[Tensor]:
        given = iter(flat)
        return [t for part, taken in parts for t in part(*(next(given) for _ in range(taken)))]

    return setup.export(run_all, *(t.clone() for t in inputs)), inputs, expected


def _compare(got: Sequence[Tensor], expected: Sequence[Tensor], forms_only: bool) -> Verdict:
    forms = [[(t.shape, t.dtype) for t in each] for each in (got, expected)]
    if forms[0] != forms[1]:
        return "wrong", f"{forms[0]} for {forms[1]}"
    try:
        if not forms_only:
            torch.testing.assert_close(got, expected, rtol=1e-3, atol=1e-4, equal_nan=True)
    except AssertionError as error:
        return "wrong", " ".join(str(error).split())
    return "ok", ""


def _judge(name: str, runtime: str, way: str, captured: Any) -> Verdict:
    program, inputs, expected = captured
    target, forms_only = (
        setup.runtime_named(runtime),
        "empty" in name or draws_random_numbers(program),
    )
    if way == "stock":
        metas.uninstall()
        decomps.uninstall()
    else:
        program = decomps.lower(program, target=target, max_size=_MAX_SIZE)
    if lacking := {t.dtype for t in (*inputs, *expected)} - target.dtypes:
        return "failed", f"it has no {lacking.pop()}"
    assert target.run is not None
    return _compare(target.run(program)(*(t.clone() for t in inputs)), expected, forms_only)


def measure(
    name: str, runs: Sequence[tuple[str, str]], count: int, seed: int
) -> dict[str, Verdict]:
    def all_runs() -> dict[str, Verdict]:
        try:
            captured = capture(name, count, seed)
        except Exception as error:
            return {" ".join(run): ("unexported", root_cause(error)[:200]) for run in runs}
        return {" ".join(run): one_run(*run, captured) for run in runs}

    def one_run(runtime: str, way: str, captured: Any) -> Verdict:
        try:
            return in_a_child(lambda: _judge(name, runtime, way, captured), _SECONDS)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtimes", nargs="*", default=list(RUNTIMES))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--only", default="")
    parser.add_argument("--samples", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--results", type=Path, default=Path("build/runtimes-opinfo.json"))
    parser.add_argument(
        "--unfinished", action="store_true", help="pass over what is ok in the file"
    )
    parser.add_argument("--xnnpack", action="store_true", help="takes ExecuTorch 4 times as long")
    options = parser.parse_args()
    if not options.xnnpack:
        setup.without_delegates()
    results = json.loads(options.results.read_bytes()) if options.results.exists() else {}
    options.results.parent.mkdir(exist_ok=True)
    setup.warm_up(*map(setup.runtime_named, options.runtimes))

    def runs_of(name: str) -> list[tuple[str, str]]:
        known = results.get(name, {}) if options.unfinished else {}
        runs = ((runtime, way) for runtime in options.runtimes for way in options.ways)
        return [run for run in runs if known.get(" ".join(run), ["new"])[0] != "ok"]

    names = [name for name in ENTRIES if re.search(options.only, name) and runs_of(name)]
    with concurrent.futures.ProcessPoolExecutor(
        options.jobs, multiprocessing.get_context("fork")
    ) as pool:
        jobs = {
            pool.submit(measure, n, runs_of(n), options.samples, options.seed): n for n in names
        }
        for job in concurrent.futures.as_completed(jobs):
            results.setdefault(jobs[job], {}).update(job.result())
            for run, (verdict, why) in job.result().items():
                print(f"{jobs[job]}: {run}: {verdict} {why}", flush=True)
            options.results.write_text(json.dumps(results, indent=1), encoding="utf-8")
    report(results)


if __name__ == "__main__":
    main()
