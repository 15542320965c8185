"""Making a failing program smaller, for as long as it fails in the same way."""

import dataclasses
from collections.abc import Callable, Iterator

from torch import Tensor

from decomps.fuzzing import oracle
from decomps.fuzzing.execution import Outcome
from decomps.fuzzing.program import Program

Attempt = Callable[[Program], Outcome]


def _as_input(program: Program, name: str) -> Program | None:
    """With the value of one statement given as an input."""
    prefix = dataclasses.replace(program, outputs=[name]).pruned()
    calls = []
    for call in program.calls:
        if (values := oracle.eager(prefix, call)) is None:
            return None
        calls.append(call | {name: values[name].clone()})
    statements = {n: each for n, each in program.statements.items() if n != name}
    return dataclasses.replace(program, statements=statements, calls=calls)


def _smaller(program: Program, failing: int) -> Iterator[Program | None]:
    """The most promising come first."""
    first, call = program.calls[0], program.calls[failing]
    for calls in ([call], [first, call]):
        if len(calls) < len(program.calls):
            yield dataclasses.replace(program, calls=calls)
    for name in program.statements:
        if program.outputs != [name]:
            yield dataclasses.replace(program, outputs=[name])
    for name in reversed(program.statements):
        if name not in program.outputs:
            yield _as_input(program, name)
    for dim in range(max(tensor.ndim for tensor in first.values())):
        calls = [{n: _halved(t, dim) for n, t in each.items()} for each in program.calls]
        if any(calls[0][name].shape != first[name].shape for name in first):
            yield dataclasses.replace(program, calls=calls)


def _halved(tensor: Tensor, dim: int) -> Tensor:
    if dim >= tensor.ndim:
        return tensor
    return tensor.narrow(dim, 0, (tensor.shape[dim] + 1) // 2).clone()


def shrink(program: Program, outcome: Outcome, attempt: Attempt) -> tuple[Program, Outcome]:
    while True:
        for candidate in filter(None, _smaller(program, outcome.call)):
            candidate = candidate.pruned()
            if candidate.calls[0] and (found := attempt(candidate)).verdict == outcome.verdict:
                program, outcome = candidate, found
                break
        else:
            return program, outcome
