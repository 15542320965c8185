import itertools

import torch

from tests.sampling import call, refused, samples


def ends(m, lengths):
    return m.ints(list(itertools.accumulate(lengths)), torch.int32)


@samples("aten._grouped_mm")
def products(m):
    lengths = m.lengths(m.a)
    total = sum(lengths)
    yield call(m(total, m.b), m(m.a, m.b, m.c), ends(m, lengths))
    yield call(m(m.a, m.b, m.c), m(m.c, total), ends(m, lengths))
    yield call(m(m.b, total), m(total, m.c), ends(m, lengths))
    yield call(m(m.a, m.b, m.c), m(m.a, m.c, m.d))
    for lengths in ([0, 0, 11, 0], [1, 1, 1, 8], [4, 4, 1, 0], [0, 0, 0, 0]):
        yield call(m(11, m.b), m(4, m.b, m.c), ends(m, lengths))
        yield call(m(m.b, 11), m(11, m.c), ends(m, lengths))
    yield call(m(2, m.b), m(5, m.b, m.c), ends(m, [0, 1, 0, 0, 1]))
    yield call(m(m.b, 6), m(6, m.c), ends(m, [2, 3]))


@refused("aten._grouped_mm")
def bad_products(m):
    yield "offs must be given", call(m(4, 4), m(2, 4, 4))
    yield "groups", call(m(4, 4), m(2, 4, 4), ends(m, [1, 1, 2]))
    yield "bias", call(m(2, 4, 4), m(2, 4, 4), None, m(2, 4))
