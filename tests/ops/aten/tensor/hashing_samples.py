import math

from tests.ops.aten.inputs import edges
from tests.sampling import call, opinfo, refused, samples

opinfo("hash_tensor", "aten.hash_tensor")


@samples("aten.hash_tensor")
def hash_tensor(m):
    x = m(m.a, m.b, m.c, finite=True)  # a NaN is refused
    yield call(x, [1])
    yield call(x)
    yield call(x, [-1, 0], keepdim=True)
    yield call(x, keepdim=True)
    yield call(m(finite=True), [0])
    yield call(edges(m)[:, None], [1])
    if m.dtype.is_floating_point:
        yield call(m.tensor([[math.inf, -math.inf, 1e-40, -5e-324, 3e-310, 1.7e308]]), [0])


@refused("aten.hash_tensor")
def bad_arguments(m):
    yield "mode", call(m(3), mode=1)
    yield "empty", call(m(0, 3))
    yield "empty", call(m(0, 3), [0])
