import torch

from tests.ops.aten.inputs import ties
from tests.sampling import call, opinfo, table_of

opinfo("kthvalue", "aten.kthvalue.default")
opinfo("median", "aten.median.dim")
opinfo("searchsorted", "aten.searchsorted.Tensor")


def distinct(m, *shape):
    """Which of tied elements gets the gradient is up to the kernel, so these have no ties."""
    order = torch.randperm(torch.Size(shape).numel(), generator=m.random)
    return (
        m(*shape)
        if m.dtype in (torch.float32, torch.float64)
        else m.tensor(order.view(shape) % 251)
    )


def statistics(m, *first):
    yield call(distinct(m, m.a, m.d + 2, m.c), *first, 1, True)
    yield call(m.index(3, m.a, 9), *first) if first else call(m.index(3, m.a, 9), -1)
    yield call(distinct(m, m.b + 2), *first, 0)


def table(m, *shape):
    values = m(*shape, finite=True)
    return values if values.is_complex() else m.lay_out(values.sort()[0])


def searches(m):
    yield call(table(m, m.d), m(m.a, m.b))
    yield call(table(m, m.a, m.d), m(m.a, m.b), side="right", out_int32=True)
    yield call(m.tensor([0, 1, 1, 2]), m.ints([1, 0, 3]), right=True)
    yield call(m.tensor([2, 0, 1]), m(m.b), sorter=m.ints([1, 2, 0]))


table_of(
    {
        "sort.stable": lambda m: [
            call(ties(m, m.a, 40), stable=True, descending=True),
            call(m(m.a, m.b), stable=True, dim=0),
            call(m(), stable=False),
        ],
        "sort.default": lambda m: [
            call(m(m.a, m.b), 0),
            call(ties(m, m.a, 37), -1, True),
            call(m(33, 2), 0),
            call(m()),
        ],
        "topk.default": lambda m: [
            call(distinct(m, m.a, m.d + 2), 2),
            call(distinct(m, m.d + 3, m.a), 3, 0, False),
        ],
        "median.dim nanmedian.dim": statistics,
        "kthvalue.default": lambda m: statistics(m, 2),
        "median.default nanmedian.default": lambda m: [call(m(m.a + 1, m.c + 1)), call(m())],
        "mode.default": lambda m: [
            call(m.index(4, m.a, 30), 1),
            call(distinct(m, m.b + 1, m.c), 0, True),
        ],
        "searchsorted.Tensor": searches,
        "searchsorted.Scalar": lambda m: [
            call(table(m, m.d), 0.5),
            call(m.tensor([0, 1, 1, 2]), 1, right=True, out_int32=True),
            call(m.tensor([0, 1, 1, 2]), 1, side="right"),
            call(m.tensor([0, 3, 0, 0, 0]), 1, sorter=m.ints([0, 2, 3, 4, 1]), right=True),
            call(m.tensor([3, 3, 3, 0]), 1, sorter=m.ints([3, 0, 1, 2])),
        ],
        "bucketize.Tensor": lambda m: [
            call(m(m.a, m.b), table(m, m.d), right=r, out_int32=r) for r in (False, True)
        ],
        "bucketize.Scalar": lambda m: [
            call(1, table(m, m.d)),
            call(1, m.tensor([0, 1, 1, 2]), right=True, out_int32=True),
        ],
    }
)
