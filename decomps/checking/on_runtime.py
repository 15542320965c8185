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
from decomps.core.tensors import as_pairs, tensors_in
from decomps.ir import signatures
from decomps.runtimes.execution import Compiler, run_program
from decomps.runtimes.isolation.client import RuntimeFailure, RuntimeHang, run_isolated
from decomps.verify import comparison
from decomps.verify.comparison import Results, ValueDifference
from decomps.verify.rounding import Rounding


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
        return got.dtype == want.dtype and got.equal(want)
    sizes, tolerance = want.abs()[want.isfinite()], math.sqrt(torch.finfo(precision).eps)

    def agrees(sizes: Tensor) -> Tensor:
        floor = tolerance * float(sizes.median()) if sizes.numel() else 0
        return torch.isclose(got.double(), want.double(), tolerance, floor, equal_nan=True)

    # The zeros of a cache that is mostly empty say nothing of the scale of its entries.
    return bool((agrees(sizes) | agrees(sizes[sizes > 0]) & (want != 0)).all())


def output_differences(
    program: ExportedProgram, got: Results, want: Results, rerun: Callable[[Rounding], Results]
) -> dict[str, str]:
    """If `program` draws random numbers, only the shapes and dtypes of its outputs count."""
    (found,) = comparison.differences([got], want, rerun, precision_of(program))
    ignored = ValueDifference if draws_random_numbers(program) else ()
    return {name: text for name, text in found.items() if not isinstance(text, ignored)}


def runtime_differences(
    program: ExportedProgram, got: Results, want: Results, rerun: Callable[[Rounding], Results]
) -> dict[str, str]:
    """As `output_differences`, for the results of a runtime."""
    precision = precision_of(program)
    doubtful = [n for n in want if not _has_half_the_digits(got[n], want[n], precision)]
    found = output_differences(program, got, want, rerun) if doubtful else {}
    return {name: found[name] for name in doubtful if name in found}


@dataclasses.dataclass
class RuntimeCheck:
    """A lowered program on a runtime, beside the same program in torch."""

    compile: Compiler
    program: ExportedProgram
    """Takes and gives flat tensors."""
    inputs: Sequence[Tensor]
    timeout: float
    preload: Sequence[str]
    calls: int = 1

    def run(self, finds_node: bool) -> tuple[dict[int, str], RuntimeFault | None]:
        """The outputs that differ, by their position, and the fault if there is one."""
        blame = self._first_fault if finds_node else RuntimeFault
        try:
            found = self._differences(self.program)
        except RuntimeHang as hang:
            return {}, RuntimeFault(str(hang))
        except RuntimeFailure as failure:
            return {}, blame(str(failure))
        return found, blame(next(iter(found.values()))) if found else None

    def _differences(self, program: ExportedProgram) -> dict[int, str]:
        """This raises `RuntimeFailure` if the program does not run."""
        calls = self.calls if program.graph_signature.buffers_to_mutate else 1
        job = run_program, self.compile, program, [each.detach() for each in self.inputs], calls
        got = run_isolated(*job, timeout=self.timeout, preload=self.preload)
        in_torch = ModelRun(program.module(), tuple(self.inputs), {}, False, calls)
        want = _as_reals(in_torch.in_eager())
        if len(got) != len(want):
            raise RuntimeFailure(f"it gives {len(got)} outputs, not {len(want)}")
        actual = _as_reals(dict(zip(want, got, strict=True)))
        found = runtime_differences(
            program, actual, want, lambda rounding: _as_reals(in_torch.as_reference(rounding))
        )
        return {position: found[name] for position, name in enumerate(want) if name in found}

    def _first_fault(self, problem: str) -> RuntimeFault:
        """Bisects the graph. Each prefix runs as a whole, so the converter fuses it as before."""
        nodes = [node for _, node in op_nodes(self.program.graph_module)]
        nodes = [node for node in nodes if node.graph is self.program.graph]

        @functools.cache
        def problem_at(position: int) -> str | None:
            try:
                prefix = signatures.up_to(self.program, nodes[position].name)
                return next(iter(self._differences(prefix).values()), None) if prefix else None
            except RuntimeHang:
                raise
            except RuntimeFailure as failure:
                return str(failure)

        with contextlib.suppress(RuntimeHang):
            first = bisect.bisect_left(range(len(nodes)), True, key=lambda i: bool(problem_at(i)))
            if first < len(nodes):
                node: Any = nodes[first]
                text = problem_at(first) or problem
                return RuntimeFault(text, node.target, node.name, source_line(node))
        return RuntimeFault(problem)


def _as_reals(results: Results) -> dict[str, Tensor]:
    return {name: as_pairs(torch.as_tensor(value)) for name, value in outputs_of(results).items()}
