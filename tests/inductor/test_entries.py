"""The samples of the portable entries, with their options and edge cases, through the backend."""

import pytest
import torch
from torch.utils._pytree import tree_map

from decomps.core import registry
from decomps.inductor import policy
from decomps.verify import comparison
from decomps.verify.calls import tensors_in
from decomps.verify.reference import Kernels, defined_part
from tests.sampling import Maker, valid_calls

pytestmark = pytest.mark.slow

OPS = sorted((op for op in registry.entries() if policy.rows_for(op)), key=str)
VARIANTS = [{"layout": "transposed", "non_finite": True}, {}, {"sizes": (2, 0, 1, 3, 2)}]
VARIANTS += [{"dtype": torch.float64, "layout": "strided"}, {"dtype": torch.bfloat16}]


def rounded_like(narrow, wide):
    return wide.to(narrow.dtype) if isinstance(wide, torch.Tensor) else wide


def accepted(calls):
    for each in calls:
        try:
            with Kernels():
                want = each(*each.tensors)
        except (RuntimeError, IndexError):  # these variants are not valid for every op
            continue
        if comparison.coarsest(each.tensors) == torch.bfloat16:  # the kernels round far more
            wide = each.widened(torch.float32)
            with Kernels():
                want = tree_map(rounded_like, want, wide(*wide.tensors))
        yield each, want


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
            both = (tensors_in(defined_part(op, each.args, each.kwargs, r)) for r in (got, want))
            for g, w in zip(*both, strict=True):
                precision = comparison.coarsest(each.tensors)
                problem = comparison.layout_difference(g, w, strides=False)
                problem = problem or comparison.value_difference(g, w, precision)
                assert not problem, f"{each} for {variant}: {problem}"
