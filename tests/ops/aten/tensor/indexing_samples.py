import torch

from tests.ops.aten.inputs import cube
from tests.sampling import call, declines, opinfo, refused, samples, table_of

opinfo("index_add", "aten.index_add.default")
opinfo("put", "aten.put.default")
opinfo("masked_select", "aten.masked_select.default")
opinfo("diagonal_scatter", "aten.diagonal_scatter.default")
opinfo("select_scatter", "aten.select_scatter.default")
opinfo("nonzero_static", "aten.nonzero_static")
opinfo("index_reduce.prod index_reduce.mean index_reduce.amax", "aten.index_reduce")


def mask(m, *shape):
    return m(*shape, dtype=torch.bool)


def slices(m):
    return m(m.a, m.b + 1, m.c), 1, m.index(m.b + 1, m.d), m(m.a, m.d, m.c)


def scattered(m):
    return m(m.a + 1, m.b), 0, m.index(m.a + 1, m.d, m.b)


@refused("aten.index_copy.default")
def bad_copies(m):
    yield "index", call(m(3), 0, m.ints([-1]), m(1))


@refused("aten.index_add.default")
def bad_slices(m):
    yield "source", call(m(3, 2), 0, m.ints([0, 2]), m(2))
    yield "source", call(m(3, 2), 0, m.ints([0]), m(1, 2).double())
    yield "index", call(m(3, 2), 0, m.ints([-1]), m(1, 2))


@refused("aten.select_scatter.default")
def bad_selections(m):
    yield "index", call(m(3, 2), m(2), 0, 3)
    yield "index", call(m(3, 2), m(3), 1, -3)


@refused("aten.select_backward.default")
def bad_selected_gradients(m):
    yield "index", call(m(2), [3, 2], 0, 3)


@refused("aten.repeat_interleave.Tensor")
def bad_repeats(m):
    yield "repeats", call(m.ints([1, -1]))
    yield "output_size", call(m.ints([1, 2]), output_size=4)


table_of(
    {
        "index_fill.int_Tensor": lambda m: [
            call(m(3, m.b), 0, m.ints([-1]), m(dtype=torch.float64, low=0, finite=True))
        ],
        "index_fill.int_Scalar": lambda m: [
            call(m(3, m.b), 0, m.ints([-1, 0]), 2),
            call(m(), 0, m.ints(0), 1),
        ],
        "index_copy.default": lambda m: [call(m(3, m.b), 0, m.ints([2, 0]), m(2, m.b))],
        "index_add.default": lambda m: [call(*slices(m)), call(m(), 0, m.ints([0]), m(), alpha=2)],
        "index_reduce": lambda m: [
            call(*slices(m), how, include_self=own)
            for how, own in [("amax", False), ("mean", True), ("amin", True)]
        ],
        "scatter.reduce": lambda m: [
            call(*scattered(m), m(m.d, m.b), reduce=r) for r in ("add", "multiply")
        ],
        "scatter.value_reduce": lambda m: [
            call(*scattered(m), 2, reduce=r) for r in ("add", "multiply")
        ],
        "put": lambda m: [
            call(cube(m), m.ints([[0, -1]]), m(2)),
            call(m(3, 2), m.index(6, m.d), m(m.d), True),
        ],
        "take": lambda m: [call(cube(m), m.ints([[0, -1]])), call(m(3), m.ints(1))],
        "masked_select": lambda m: [call(m(m.a, m.b), mask(m, m.c, 1, m.b)), call(m(), mask(m))],
        "masked_scatter_backward": lambda m: [call(m(m.a, m.b), mask(m, m.b), [m.a + 1, m.b])],
        "repeat_interleave.Tensor": lambda m: [
            call(m.ints(m.lengths(m.b))),
            call(m.ints([2, 0, 1], torch.int32), output_size=3),
        ],
        "nonzero_static": lambda m: [
            call(m.tensor(mask(m, m.a, m.b)), size=n, fill_value=-2) for n in (20, 2)
        ],
        "diagonal_scatter": lambda m: [
            call(x := cube(m), m(*x.diagonal(offset, 2, 0).shape), offset, 2, 0)
            for offset in (1, 0, -2, 9)
        ],
        "select_scatter": lambda m: [
            call(cube(m), m(m.a + 2, m.c), 1, -1),
            call(m(3, 2, dtype=torch.float32), m(2, dtype=torch.float64), 0, 1),
        ],
        "select_backward.default": lambda m: [
            call(m(m.a, m.c), [m.a, 3, m.c], 1, -1),
            call(m(m.c, m.b).T, [m.b, m.c, m.a + 1], -1, 1),
            call(m(), [1], 0, 0),
        ],
        "tril_indices triu_indices": lambda m: [
            *(call(m.a, m.b, k, device=m.device) for k in (1, 0, -2, 9)),
            call(m.b, m.a, device=m.device, dtype=torch.int32),
        ],
    }
)


declines("no decomposition for", "aten.index_reduce", dtypes=[torch.complex64, torch.bool])


@samples("aten.block_diag.default")
def blocks(m):
    yield call([m(m.a, m.b), m(m.c), m()])
    yield call([m(m.a, m.b), m(dtype=torch.float64)])
