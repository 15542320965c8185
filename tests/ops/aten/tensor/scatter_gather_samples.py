import torch

from tests.ops.aten.inputs import cube, ties
from tests.sampling import call, declines, opinfo, refused, table_of

opinfo("__getitem__", "aten.index.Tensor")
opinfo("index_put", "aten.index_put.default")
opinfo("scatter_reduce.amax scatter_reduce.mean scatter_reduce.prod", "aten.scatter_reduce.two")
opinfo("masked_scatter", "aten.masked_scatter.default")
declines("no decomposition for", "aten.scatter_reduce.two", dtypes=[torch.bool, torch.complex64])


@refused("aten.index.Tensor")
def beyond_its_own_dimension(m):
    yield "out of range", call(m(3, 4), [m.ints([0]), m.ints([5])])


def reads(m):
    yield call(cube(m), [None, m.ints([[1, -1], [0, 1]]).contiguous()])
    yield call(m(3, m.b, 4), [m.ints([[2], [-3]]), None, m.ints([3, 0, -1], torch.int32)])
    yield call(m(m.a, 3, 4), [None, m.ints(-1), m.ints([2, 0])])
    yield call(m(2, 3, m.c), [m.ints([[True, False, True], [False, False, True]], torch.bool)])


def writes(m):
    yield call(m(m.a, 4, m.c), [None, m.ints([1, -1])], m(2, m.c))
    yield call(m(3, m.b, 4), [m.ints([[2], [-1]]), None, m.ints([3, 3, 0])], m(3, m.b), True)
    yield call(m(m.a, 3), [None, m.ints([True, False, True], torch.bool)], m(), True)
    yield call(m(3, m.b), [m.ints([True, False, True], torch.bool)], m(2, m.b))


def reductions(m):
    for reduce in ("amax", "mean", "prod", "amin", "sum"):
        for own in (False, True):
            index = m.index(m.b + 1, m.a, m.d)
            yield call(m(m.a, m.b + 2), 1, index, m(m.a + 1, m.d + 1), reduce, include_self=own)


table_of(
    {
        "index_select.default": lambda m: [
            call(cube(m), 1, m.index(2, m.d)),
            call(m(), 0, m.ints([0], torch.int32)),
        ],
        "index.Tensor": reads,
        "index_put.default": writes,
        "nonzero.default": lambda m: [call(ties(m, m.a, m.b)), call(m())],
        "masked_scatter.default": lambda m: [
            call(m(m.a, m.b), m(m.b, dtype=torch.bool), m(m.b, m.a + 1))
        ],
        "scatter.value": lambda m: [call(m(m.a, m.b + 1), 1, m.index(m.b + 1, m.a, 2), 3)],
        "scatter_reduce.two": reductions,
    }
)
