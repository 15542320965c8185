"""Architectures from transformers, timm and diffusers: stock torch beside ours.

python -m tools.architectures.sweep [core] [RUNTIME ...] [--ways stock ours] [--only REGEX]

`core` trains the exported model through aot_autograd, and asks for Core ATen alone and for eager's
gradients. A runtime is asked for eager's output. Results are kept in a file.
"""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch._decomp import core_aten_decompositions
from torch._functorch.aot_autograd import aot_function, make_boxed_func
from torch._ops import OpOverload
from torch.export import ExportedProgram

import decomps
import metas
from decomps.core.cotangents import cotangents_for
from decomps.core.graphs import op_nodes
from decomps.core.options import is_core
from decomps.lowering.targets import runtime_names
from tools.architectures import zoo
from tools.runtimes import sweeping
from tools.runtimes.sweeping import Verdict

_MAX_SIZE = 4096
PRELOAD = ("tools.architectures.zoo:import_libraries",)
Captured = tuple[nn.Module, ExportedProgram, tuple[Tensor, ...]]


def capture(name: str, _options: Any) -> Captured:
    """By stock torch, so that both ways start from one program."""
    torch.manual_seed(0)
    model, inputs = zoo.ZOO[name]()
    with torch.no_grad():
        # Many layers start at 0, which would hide all that they multiply.
        for weight in model.eval().parameters():
            weight.add_(torch.randn_like(weight), alpha=0.05)
    metas.uninstall()
    try:
        return model, torch.export.export(model, tuple(t.clone() for t in inputs)), inputs
    finally:
        metas.install()


def _compare(got: Sequence[Tensor], expected: Sequence[Tensor]) -> Verdict:
    """Within 0.1% of each value, or 0.01% of the largest of all."""
    largest = max(float(t.abs().max()) for t in expected if t.numel())
    return sweeping.compare(got, expected, atol=1e-4 * largest)


def _trains(table: Any, model: nn.Module, program: ExportedProgram, inputs: Any) -> Verdict:
    module, ops = program.module(), set[OpOverload]()
    trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
    names, weights = list(trained), list(trained.values())
    fixed = dict(module.named_buffers()) | {
        n: p for n, p in module.named_parameters() if n not in trained
    }

    def keep(gm: torch.fx.GraphModule, example_inputs: Any) -> Any:
        ops.update(op for op, _ in op_nodes(gm))
        return make_boxed_func(gm.forward)

    def forward(weights: Any, fixed: Any, inputs: Any) -> Any:
        state = dict(zip(names, weights, strict=True)) | fixed
        return torch.func.functional_call(module, state, inputs)

    def with_gradients(output: Tensor) -> list[Tensor]:
        found = torch.autograd.grad(
            output, weights, cotangents_for([output]), materialize_grads=True
        )
        return [output.detach(), *found]

    run = aot_function(forward, keep, keep, decompositions=dict(table))
    got, expected = with_gradients(run(weights, fixed, inputs)), with_gradients(model(*inputs))
    verdicts = [_compare(got[:1], expected[:1]), _compare(got[1:], expected[1:])]
    if left := sorted(str(op) for op in ops if not is_core(op)):
        verdicts.append(("failed", f"it leaves {', '.join(left)}"))
    return next((each for each in verdicts if each[0] != "ok"), ("ok", ""))


def judge(_name: str, place: str, way: str, captured: Captured, options: Any) -> Verdict:
    model, program, inputs = captured
    if place == "core":
        return _trains(core_aten_decompositions() if way == "stock" else decomps.table(), *captured)
    target = sweeping.runtime_named(place, options.xnnpack)
    if way == "ours":
        program = decomps.lower(program, target=target, max_size=_MAX_SIZE)
    return _compare(target.run(program)(*inputs), [model(*inputs).detach()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("places", nargs="*", default=["core", *runtime_names()])
    options = sweeping.parse(parser, Path("build/architectures.json"))
    names = [name for name in zoo.ZOO if re.search(options.only, name)]
    sweeping.sweep("tools.architectures.sweep", names, options)


if __name__ == "__main__":
    main()
