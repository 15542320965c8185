"""Torch's operator tests on each runtime, forward and backward: stock export beside ours.

python -m tools.runtimes.opinfo [RUNTIME ...] [--ways stock ours] [--only REGEX] [--seed N]

Each entry is one program, which gives the outputs and the gradients for a sample. Results are kept
in a file. Of random and uninitialised results, only shapes and
dtypes are compared.
"""

import argparse
import random
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx.experimental.proxy_tensor import make_fx

import decomps
from decomps.checking.on_runtime import draws_random_numbers
from decomps.core import opinfo
from decomps.core.cotangents import cotangents_for
from decomps.core.graphs import export_function
from decomps.core.opinfo import ENTRIES
from decomps.core.tensors import as_pairs, tensors_in
from decomps.lowering.targets import runtime_names
from decomps.training import gradients
from decomps.verify.calls import Call
from tools.runtimes import sweeping
from tools.runtimes.sweeping import Verdict

_MAX_SIZE = 4096
PRELOAD = ()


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
        found = list(map(as_pairs, found))
        return [t.float() if t.dtype == torch.bfloat16 else t for t in found]  # numpy has none

    return run


def _samples(name: str, count: int, seed: int) -> list[Call]:
    torch.manual_seed(seed)
    if (drawn := opinfo.samples(name)) is None:
        raise ValueError("it has no dense CPU kernel for float32 or int64")
    calls = [Call(ENTRIES[name].op, (each.input, *each.args), each.kwargs) for each in drawn[0]]
    random.Random(f"{seed} {name}").shuffle(calls)
    # An empty or 0-D sample would pass with hardly any work, so the first one is neither.
    first = max(
        calls,
        key=lambda c: all(t.numel() for t in c.tensors) + any(t.numel() > 1 for t in c.tensors),
    )
    return [first, *(each for each in calls if each is not first)][:count]


def _traced(function: Callable[..., Any], inputs: list[Tensor]) -> Callable[..., Any]:
    """By stock torch, so that both ways start from one program. Export cannot trace autograd."""
    trace = make_fx(lambda *flat: function(*flat), tracing_mode="fake", _allow_non_fake_inputs=True)
    graph = trace(*inputs)
    graph.graph.set_codegen(torch.fx.graph.CodeGen())
    graph.recompile()
    return graph


def capture(name: str, options: Any) -> tuple[ExportedProgram, list[Tensor], list[Tensor]]:
    """The program, its inputs, and what eager gives for them."""
    parts: list[tuple[Callable[..., Any], int]] = []
    inputs: list[Tensor] = []
    expected: list[Tensor] = []
    for call in _samples(name, options.samples, options.seed):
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
            parts.append((_traced(backward, flat), len(flat)))
            inputs, expected = inputs + flat, expected + list(backward(*flat))
    if not expected:
        raise ValueError("it gives no tensor")

    def run_all(*flat: Tensor) -> list[Tensor]:
        given = iter(flat)
        return [t for part, taken in parts for t in part(*(next(given) for _ in range(taken)))]

    return export_function(run_all, *(t.clone() for t in inputs)), inputs, expected


def judge(name: str, runtime: str, way: str, captured: Any, options: Any) -> Verdict:
    program, inputs, expected = captured
    target = sweeping.runtime_named(runtime, options.xnnpack)
    forms_only = "empty" in name or draws_random_numbers(program)
    if way == "ours":
        program = decomps.lower(program, target=target, max_size=_MAX_SIZE)
    if lacking := {t.dtype for t in (*inputs, *expected)} - target.dtypes:
        return "failed", f"it has no {lacking.pop()}"
    return sweeping.compare(target.run(program)(*(t.clone() for t in inputs)), expected, forms_only)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("places", metavar="runtime", nargs="*", default=runtime_names())
    parser.add_argument("--samples", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    options = sweeping.parse(parser, Path("build/runtimes-opinfo.json"))
    names = [name for name in ENTRIES if re.search(options.only, name)]
    sweeping.sweep("tools.runtimes.opinfo", names, options)


if __name__ == "__main__":
    main()
