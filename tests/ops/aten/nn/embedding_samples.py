import itertools

import torch

from metas.checks import INTEGERS
from tests.sampling import call, declines, opinfo, refused, samples

BAGS = ("aten._embedding_bag", "aten._embedding_bag_forward_only")
BAG_BACKWARDS = ("aten._embedding_bag_backward", "aten._embedding_bag_per_sample_weights_backward")

opinfo("nn.functional.embedding", "aten.embedding", "aten.embedding_dense_backward")
opinfo("nn.functional.embedding_bag", "aten._embedding_bag", *BAG_BACKWARDS)


def bags(m, last, dtype=torch.int64):
    offsets = [0, *itertools.accumulate(m.lengths(m.b))]
    indices = m.index(m.d, offsets[-1], dtype=dtype)
    return m(m.d + 1, m.c + 1), indices, m.ints(offsets if last else offsets[:-1], dtype)


@samples("aten.embedding")
def lookups(m):
    yield call(m(m.d, m.c), m.index(m.d, m.a, m.b))
    yield call(m(m.d, m.c), m.index(m.d))
    yield call(m(m.d, m.c), m.index(m.d, m.a, m.b, m.e, dtype=torch.int32), 1, True)
    yield call(m(m.d, m.c), m.index(m.d, 0))


@samples("aten.embedding_dense_backward")
def lookup_gradients(m):
    yield call(m(2, 4, 3), m.index(3, 2, 4), 5, -1, True)
    for shape, padding, by_frequency in itertools.product(
        [(), (m.b,), (m.a, m.b, m.e)], [-1, 1], [False, True]
    ):
        yield call(m(*shape, m.c), m.index(m.d, *shape), m.d + 1, padding, by_frequency)
    yield call(m(m.b, m.c), m.index(m.d, m.b, dtype=torch.int32), m.d + 1, 0, True)


@samples("aten.embedding_renorm")
def renorms(m):
    for norm in (2.0, 1.0, 0.5, float("inf")):
        yield call(m(m.d + 1, m.c + 1), m.index(m.d, m.a, m.b), 1.5, norm)
    yield call(m(m.d + 2, m.c), m.ints([-1, 0, 0], torch.int32), 0.5, 2.0)


@samples(*BAGS, reaches=BAG_BACKWARDS)
def pooled(m):
    for mode, last, padding in itertools.product(range(3), [False, True], [-1, 2]):
        dtype = torch.int32 if last else torch.int64
        yield call(*bags(m, last, dtype), False, mode, False, None, last, padding)
    for last, padding in [(False, -1), (True, 2)]:
        weight, indices, offsets = bags(m, last)
        yield call(weight, indices, offsets, False, 0, False, m(len(indices)), last, padding)
    for mode in (0, 1):
        yield call(*bags(m, False), True, mode)
    yield call(m(m.d + 1, m.c + 1), m.ints([]), m.ints([0, 0]), False, 1)
    yield call(m(3, 2), m.ints([2, 0, 1]), m.ints([0, 3, 3], torch.int32))
    yield call(m.tensor([[1, 2], [1, 2], [0, 2]]), m.ints([1, 0, 2]), m.ints([0]), False, 2)


@samples("aten._embedding_bag_dense_backward")
def dense_gradients(m):
    for mode, by_frequency, padding in [(0, False, -1), (1, True, 2), (2, False, 2), (0, True, 2)]:
        weight, indices, offsets = bags(m, False)
        offsets = offsets if len(offsets) else m.ints([0])
        sizes = torch.diff(offsets, append=offsets.new_tensor([len(indices)]))
        bag = torch.repeat_interleave(sizes)
        winners = m.index(m.d, len(offsets), m.c + 1)
        scales = m(len(indices)) if mode == 0 else None
        grad = m(len(offsets), m.c + 1)
        yield call(
            grad, indices, bag, sizes, winners, len(weight), by_frequency, mode, scales, padding
        )


@refused("aten.embedding")
def bad_lookups(m):
    yield "indices", call(m(5, 3), m.ints([5]))
    yield "indices", call(m(5, 3), m.ints([-1]))
    yield "indices", call(m(5, 3), m.ints([1], torch.bool))
    yield "weight", call(m(5), m.ints([1]))


@refused("aten.embedding_dense_backward")
def bad_lookup_gradients(m):
    yield "grad_output", call(m(1, 3), m.ints([0, 1]), 5, -1, False)
    yield "indices", call(m(2, 3), m(2), 5, -1, False)


@refused("aten.embedding_renorm")
def bad_renorms(m):
    yield "indices", call(m(5, 3), m.ints([5]), 1.0, 2.0)
    yield "self", call(m(5), m.ints([1]), 1.0, 2.0)


@refused(*BAGS)
def bad_bags(m):
    weight, indices = m(5, 3), m.ints([0, 1, 4])
    yield "indices", call(weight, m.ints([0, 5]), m.ints([0]))
    yield "indices", call(weight, m.ints([0, -1]), m.ints([0]), False, 2)
    yield "offsets", call(weight, indices, m.ints([1, 2]))
    yield "offsets", call(weight, indices, m.ints([0, 4]))
    yield "offsets", call(weight, indices, m.ints([[0, 1]]))
    yield "mode", call(weight, indices, m.ints([0]), False, 3)
    yield "per_sample_weights", call(weight, indices, m.ints([0]), False, 0, False, m(3).double())
    yield "per_sample_weights", call(weight, indices, m.ints([0]), False, 0, False, m(2))
    yield "per_sample_weights", call(weight, indices, m.ints([0]), False, 1, False, m(3))


declines("a sparse result", "aten._embedding_bag_backward")
declines("truncates", "aten.embedding_dense_backward", dtypes=[torch.bool, *INTEGERS])
