import itertools

from tests.sampling import call, samples


@samples("transformers.grouped_mm_fallback", reaches="transformers.grouped_mm_fallback_backward")
def experts(m):
    for lengths, unrouted in ((m.lengths(m.a + 1), 0), ([0, 9, 0], 2)):
        ends = m.ints(list(itertools.accumulate(lengths)))
        yield call(m(sum(lengths) + unrouted, m.b), m(len(lengths), m.b, m.c), ends)
