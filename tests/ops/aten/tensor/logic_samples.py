import math

import torch

from tests.ops.aten.inputs import binary, ties, whole
from tests.sampling import call, declines, table_of

declines("no decomposition for", "aten.isinf.default", dtypes=[torch.complex64])


def comparisons(m):
    return [call(ties(m, m.a, m.d), ties(m, m.d)), *binary(m)]


def specials(m):
    return [call(m.tensor([1, 0, math.nan, math.inf, -math.inf], torch.float32)), call(m(m.a, m.b))]


def bits(m):
    yield call(whole(m, m.a, m.b), whole(m, m.b))
    yield call(m(m.a, m.d, dtype=torch.bool), m(m.d, dtype=torch.bool))
    yield call(m.ints([2**63 - 1, -(2**63), -1]), m.ints([[2**62 + 1], [-(2**63)]]))


table_of(
    {
        "ne.Tensor gt.Tensor le.Tensor ge.Tensor": comparisons,
        "logical_and.default logical_or.default logical_xor.default": comparisons,
        "logical_not.default": lambda m: [call(ties(m, m.a, m.d)), *specials(m)],
        "isnan.default isinf.default": specials,
        "bitwise_not.default": lambda m: [call(args[0]) for args, _ in bits(m)],
        "bitwise_or.Tensor bitwise_xor.Tensor": bits,
    }
)
