import torch

from metas.checks import INTEGERS
from tests.sampling import call, declines, opinfo, refused, table_of

opinfo("histc", "aten.histc.default")
opinfo("bincount", "aten.bincount.default")
opinfo("histogram", "aten.histogram.bins_tensor")


def points(m):
    return m(m.d + 2, 2, finite=True)


def edges(m):
    return m.tensor([-1, 0, 0.5, 2])


@refused("aten.bincount")
def bad_counts(m):
    yield "self", call(m.ints([1, -1]))


@refused("aten.histc")
def bad_ranges(m):
    yield "range", call(m.tensor([0, torch.inf]), 3)


table_of(
    {
        "bincount": lambda m: [call(m.index(6, m.d)), call(m.index(3, m.d + 1), m(m.d + 1), 5)],
        "histc": lambda m: [
            call(m(m.a, m.b), 4, -1, 1.5),
            call(points(m), 5),
            call(m.tensor([1, 1]), 3),
        ],
        "histogram.bin_ct": lambda m: [
            call(points(m), 4),
            call(m(m.d), 3, range=[-1, 2], weight=m(m.d)),
            call(points(m), 4, density=True),
        ],
        "histogram.bins_tensor": lambda m: [
            call(points(m), edges(m), density=True),
            call(edges(m), edges(m)),
        ],
        "_histogramdd_bin_edges _histogramdd_from_bin_cts": lambda m: [
            call(points(m), [2, 3]),
            call(points(m), [3, 1], range=[-2, 2, -1, 1], density=True),
            call(points(m), [2, 3], weight=m(m.d + 2)),
        ],
        "_histogramdd_from_bin_tensors": lambda m: [
            call(points(m), [edges(m), edges(m)[1:]], weight=m(m.d + 2)),
            call(points(m), [edges(m), edges(m)], density=True),
        ],
    }
)


# In 16 bits, the rounding of the kernel's edges decides the bins.
declines(
    "no decomposition for",
    "aten.histogram",
    "aten._histogramdd_bin_edges",
    "aten._histogramdd_from_bin_cts",
    "aten._histogramdd_from_bin_tensors",
    dtypes=[torch.float16, torch.bfloat16],
)


# Given a range, this kernel takes any dtype.
declines(
    "no decomposition for",
    "aten._histogramdd_bin_edges",
    dtypes=[torch.complex64, torch.bool, *INTEGERS],
)
