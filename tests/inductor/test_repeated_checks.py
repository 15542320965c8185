"""A condition that several ops check is checked once."""

import pytest
import torch
from torch._inductor.utils import run_and_get_code

from decomps.inductor.tuning import timing
from decomps.inductor.tuning.workloads import leaf

pytestmark = pytest.mark.slow


def test_each_condition_is_checked_once_in_a_step():
    def step(x, lengths, others):
        parts = [(x, lengths), (x.sin(), lengths), (x, others)]
        return sum(torch.segment_reduce(v, "mean", lengths=n).square().sum() for v, n in parts)

    inputs = [leaf(400, 64), torch.full((40,), 10), torch.full((50,), 8)]
    run = torch.compile(step, backend="decomps")
    results, (forward, backward) = run_and_get_code(timing.train, run, inputs)
    timing.assert_agree(results, timing.train(step, inputs))
    assert forward.count("must not be negative") == 2
    assert "must not be negative" not in backward
    inputs[2][:2] = torch.tensor([-1, 17])
    with pytest.raises(RuntimeError, match="must not be negative"):
        run(*inputs)
