"""Running a lowered program on its runtime, and finding the first node that goes wrong there."""

import bisect
import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from decomps.checking.report import RuntimeFault
from decomps.checking.running import ModelRun
from decomps.core.graphs import op_nodes, source_line
from decomps.core.randomness import draws
from decomps.core.target import Runner
from decomps.ir import signatures
from decomps.runtimes.isolation import RuntimeFailure, RuntimeHang, in_a_child
from decomps.verify import comparison
from decomps.verify.calls import tensors_in
from decomps.verify.comparison import Results


def outputs_of(results: Results) -> dict[str, Any]:
    return {name: value for name, value in results.items() if name.startswith("output")}


def precision_of(program: ExportedProgram) -> torch.dtype:
    nodes = op_nodes(program.graph_module)
    return comparison.coarsest(tensors_in([node.meta.get("val") for _, node in nodes]))


def draws_random_numbers(program: ExportedProgram) -> bool:
    return any(draws(op, node.args, node.kwargs) for op, node in op_nodes(program.graph_module))


def _has_half_the_digits(got: Tensor, want: Tensor, precision: torch.dtype) -> bool:
    """A runtime approximates `exp` and its kin in its own way, which no run in torch shows."""
    if got.shape != want.shape or not (want.is_floating_point() and got.is_floating_point()):
        return False
    sizes, tolerance = want.abs()[want.isfinite()], math.sqrt(torch.finfo(precision).eps)
    floor = tolerance * float(sizes.median()) if sizes.numel() else 0
    return torch.allclose(got.double(), want.double(), tolerance, floor, equal_nan=True)


@dataclasses.dataclass
class Trial:
    """A lowered program on a runtime, beside the same program in torch."""

    run: Callable[[ExportedProgram], Runner]
    program: ExportedProgram
    """Takes and gives flat tensors."""
    inputs: Sequence[Tensor]
    seconds: float

    def differences(self, program: ExportedProgram) -> dict[int, str]:
        """By the place of the output. This raises `RuntimeFailure` if the program does not run."""
        copies = [each.detach().clone() for each in self.inputs]
        got = in_a_child(lambda: list(self.run(program)(*copies)), self.seconds)
        step = ModelRun(program.module(), tuple(self.inputs), {}, backward=False)
        want = _as_reals(step.in_eager())
        if len(got) != len(want):
            raise RuntimeFailure(f"it gives {len(got)} outputs, not {len(want)}")
        actual = _as_reals(dict(zip(want, got, strict=True)))
        precision, is_drawn = precision_of(program), draws_random_numbers(program)
        (found,) = comparison.differences(
            [actual], want, lambda rounding: _as_reals(step.as_reference(rounding)), precision
        )
        return {
            place: found[name]
            for place, name in enumerate(want)
            if name in found
            and not (is_drawn and "values differ" in found[name])
            and not _has_half_the_digits(actual[name], want[name], precision)
        }

    def first_fault(self, problem: str) -> RuntimeFault:
        """Bisects the graph. Each part runs as a whole, so the converter fuses it as before."""
        nodes = [node for _, node in op_nodes(self.program.graph_module)]
        nodes = [node for node in nodes if node.graph is self.program.graph]

        @functools.cache
        def trouble(place: int) -> str | None:
            try:
                part = signatures.up_to(self.program, nodes[place].name)
                return next(iter(self.differences(part).values()), None) if part else None
            except RuntimeHang:
                raise
            except RuntimeFailure as failure:
                return str(failure)

        with contextlib.suppress(RuntimeHang):
            place = bisect.bisect_left(range(len(nodes)), True, key=lambda i: bool(trouble(i)))
            if place < len(nodes):
                node: Any = nodes[place]
                return RuntimeFault(
                    trouble(place) or problem, node.target, node.name, source_line(node)
                )
        return RuntimeFault(problem)

    def fault(self) -> tuple[dict[int, str], RuntimeFault | None]:
        """The outputs that differ, and what is to blame."""
        try:
            found = self.differences(self.program)
        except RuntimeHang as hang:
            return {}, RuntimeFault(str(hang))
        except RuntimeFailure as failure:
            return {}, self.first_fault(str(failure))
        return found, self.first_fault(next(iter(found.values()))) if found else None


def _as_reals(results: Results) -> dict[str, Tensor]:
    """Runtimes know nothing of strides."""
    outputs = outputs_of(results)
    return {
        name: (torch.view_as_real(t.resolve_conj()) if t.is_complex() else t).contiguous()
        for name, t in zip(outputs, map(torch.as_tensor, outputs.values()), strict=True)
    }
