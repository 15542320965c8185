import functools

import torch

from decomps.core import registry
from tests.sampling import call, samples


def lists(op, m):
    # The plain ops have samples of their own, in every dtype.
    dtype = m.dtype if m.dtype in (torch.float64, torch.bfloat16) else torch.float32

    def values(*shape):
        high = 4 if op._opname in ("_foreach_floor", "_foreach_trunc") else 0.9
        return m(*shape, low=0.1, high=high, finite=True, dtype=dtype)

    def argument(a):
        if str(a.type) == "List[Tensor]":
            return (
                [values(3, 3), values(4, 4)]
                if "mm" in op._opname
                else [values(m.a + 1, m.b + 1), values(m.c + 1)]
            )
        if str(a.type) == "Tensor":
            return torch.tensor([0.5, 2.0]) if a.name == "scalars" else values()
        return [0.5, 2] if str(a.type) == "List[number]" else 0.5

    required = [a for a in op._schema.arguments if not a.has_default_value()]
    options = {
        a.name: 2
        for a in op._schema.arguments
        if a.name in ("alpha", "value") and a not in required
    }
    yield call(*map(argument, required), **options)
    if op._opname in ("_foreach_norm", "_foreach_powsum"):
        yield call(*map(argument, required), 3, torch.float64)
    if op._opname == "_foreach_clone":
        yield call([values(2, 3, 4, 5)], memory_format=torch.channels_last)


for op in registry.entries():
    if op._opname.startswith("_foreach_"):
        samples(str(op))(functools.partial(lists, op))
