import itertools

import torch

from tests.sampling import call, opinfo, refused, samples

opinfo(
    "_segment_reduce.lengths _segment_reduce.offsets",
    "aten.segment_reduce",
    "aten._segment_reduce_backward",
)


@samples("aten.segment_reduce", reaches="aten._segment_reduce_backward")
def segments(m):
    for reduce in ("mean", "sum", "max", "min", "prod"):
        lengths = m.lengths(m.b)
        rows, offsets = sum(lengths), [0, *itertools.accumulate(lengths)]
        yield call(m(rows, m.c), reduce, lengths=m.ints(lengths))
        yield call(m(rows + 3), reduce, offsets=m.ints(offsets, torch.int32) + 1, initial=0.5)
        yield call(m(2, rows, m.a), reduce, lengths=m.ints([lengths, lengths[::-1]]), axis=1)
        yield call(m.tensor([2, 2, 1, 0, 3, 0, 0, 1, 1]), reduce, lengths=m.ints([3, 2, 2, 2]))
    yield call(m(5), "sum", lengths=m.ints([2, 3]), offsets=m.ints([0, 1, 2, 5]))
    yield call(m(5), "amax", lengths=m.ints([2, 1]), unsafe=True, axis=-1)


@refused("aten.segment_reduce")
def bad_segments(m):
    yield "lengths", call(m(5), "sum", lengths=m.ints([2, 2]))
    yield "lengths", call(m(5), "sum", lengths=m.ints([6, -1]))
    yield "lengths", call(m(5), "sum")
    yield "offsets", call(m(5), "mean", offsets=m.ints([0, 3, 2]))
    yield "reduce", call(m(5), "median", lengths=m.ints([5]))
    yield "axis", call(m(5), "sum", lengths=m.ints([5]), axis=1)
