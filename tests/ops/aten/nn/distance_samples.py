import math

import torch

from metas.checks import INTEGERS
from tests.sampling import call, declines, opinfo, refused, samples

NORMS = (2.0, 0.0, 0.5, 1.0, 1.5, 3.0, math.inf)
TIED = [[0, 0], [1, -1], [1, -1], [1, 2]]

opinfo("nn.functional.pdist", "aten._pdist_forward", "aten._pdist_backward")
opinfo("cdist", "aten._cdist_forward", "aten._cdist_backward")


@samples("aten._pdist_forward", reaches="aten._pdist_backward")
def point_sets(m):
    for p in NORMS:
        yield call(m(m.b, m.c).contiguous(), p)
        yield call(m.tensor(TIED).contiguous(), p)
    yield call(m(1, m.c).contiguous())
    yield call(m(0, m.c).contiguous())


@samples("aten._cdist_forward", reaches="aten._cdist_backward")
def pairs_of_point_sets(m):
    for p in NORMS:
        yield call(m(m.a, m.b, m.c), m(m.e, 1, m.d, m.c), p, None)
        yield call(m.tensor(TIED), m.tensor(TIED), p, 2)
    yield call(m(26, m.c + 2, finite=True), m(m.b, m.c + 2, finite=True) + 3, 2.0, None)
    yield call(m(m.b, 0), m(m.d, 0), 1.0, None)


@refused("aten._pdist_forward")
def bad_point_sets(m):
    yield "self", call(m(3))
    yield "self", call(m(3, 2).T)


@refused("aten._cdist_forward")
def bad_pairs(m):
    yield "x2", call(m(3, 2), m(3, 4), 2.0, None)
    yield "x2", call(m(3, 2), m(3, 2).double(), 1.0, None)
    yield "x1", call(m(2, 3, 2), m(4, 3, 2), 1.0, None)
    yield "p", call(m(3, 2), m(3, 2), -1.0, None)


# With no pairs, the kernel takes any dtype.
declines(
    "no decomposition for", "aten._pdist_forward", dtypes=[*INTEGERS, torch.bool, torch.cfloat]
)
