"""A script that shows a program's failure, without the fuzzer."""

from decomps.checking.scripts import literal
from decomps.fuzzing import oracle
from decomps.fuzzing.execution import Outcome
from decomps.fuzzing.program import Program

_SCRIPT = """\
# {problem}
import math
from math import inf, nan

import torch
import torch.nn.functional as F
from torch.export import Dim

import decomps


{source}


model = Model(**{weights})
example = tuple({example})
inputs = {inputs}

target = decomps.find_target({target!r})
program = torch.export.export(model, example, dynamic_shapes=[{shapes}])
lowered = decomps.lower(program, target=target)
run = target.run(lowered) if target.run else lowered.module()
{comparison}
"""
_SAME_RESULTS = """\
got = list(run(*inputs))
torch.testing.assert_close(got, model(*inputs), rtol={digits:.1e}, atol={atol:.1e}, equal_nan=True)\
"""
_NO_RESULT = """\
try:
    floats = [each for each in run(*inputs) if each.is_floating_point()]
except Exception as error:
    print("It fails, as eager does:", error)
else:
    assert floats and all(each.isnan().all() for each in floats), "eager raises an error"\
"""


def script(program: Program, outcome: Outcome, target: str) -> str:
    """It fails for as long as the fault is there."""
    call = program.calls[outcome.call]
    shapes = (
        ", ".join(f"{dim}: Dim.AUTO(max={most})" for dim, most in each.items())
        for each in program.dynamic_sizes()
    )
    if (values := oracle.eager(program, call)) is None:
        comparison = _NO_RESULT
    else:
        digits = oracle.relative_tolerance(values)
        comparison = _SAME_RESULTS.format(digits=digits, atol=digits * oracle.SMALLEST_SCALE)
    return _SCRIPT.format(
        problem=ascii(f"{outcome.verdict}: {outcome.problem}")[1:-1],
        source=program.source(),
        weights=literal(program.weights, draw=False),
        example=literal([*program.calls[0].values()], draw=False),
        inputs=literal([*call.values()], draw=False) if outcome.call else "example",
        target=target,
        shapes=", ".join(f"{{{each}}}" for each in shapes),
        comparison=comparison,
    )
