"""The samples of the portable entries, with their options and edge cases, through the backend."""

import contextlib
import functools

import pytest
import torch

from decomps.core import registry
from decomps.inductor import policy
from decomps.verify import comparison
from decomps.verify.entries import named_outputs
from decomps.verify.reference import corrected
from decomps.verify.rounding import EAGER
from tests.sampling import Maker, valid_calls

pytestmark = pytest.mark.slow

OPS = sorted((op for op in registry.entries() if policy.rows_for(op)), key=str)
VARIANTS = [{"layout": "transposed", "non_finite": True}, {}, {"sizes": (2, 0, 1, 3, 2)}]
VARIANTS += [{"dtype": torch.float64, "layout": "strided"}, {"dtype": torch.bfloat16}]


def expected(call, rounding=EAGER):
    with corrected(rounding):
        return named_outputs(call, call(*call.tensors))


def accepted(calls):
    for each in calls:
        with contextlib.suppress(RuntimeError, IndexError):  # not every op takes every variant
            yield each, expected(each)


def chosen(op, variant, count):
    pairs = list(accepted(valid_calls(op, Maker(**variant))))
    return pairs[:: -max(1, len(pairs) // count)][:count]


@pytest.mark.parametrize("op", OPS, ids=str)
def test_samples(op, exhaustive):
    """A few calls share a graph, as every compilation takes seconds."""
    assert chosen(op, VARIANTS[0], 1)
    for variant in VARIANTS if exhaustive else VARIANTS[:1]:
        pairs = chosen(op, variant, 6 if exhaustive else 2)
        calls = [each for each, _ in pairs]

        def run(inputs, calls=calls):
            return [each(*tensors) for each, tensors in zip(calls, inputs, strict=True)]

        torch._dynamo.reset()
        torch._dynamo.allow_in_graph(run)
        compiled = torch.compile(
            lambda inputs, run=run: run(inputs), backend="decomps", options={"lower": [op]}
        )
        results = compiled([list(each.tensors) for each in calls])
        for (each, want), got in zip(pairs, results, strict=True):
            rerun, precision = functools.partial(expected, each), comparison.coarsest(each.tensors)
            found = comparison.differences(
                [named_outputs(each, got)], want, rerun, precision, each.tensors
            )
            assert found == [{}], f"{each} for {variant}"
