from tests.sampling import call, samples


@samples("aten._new_zeros_with_same_feature_meta")
def tangents(m):
    yield call(m(m.a, m.b), m(m.a, m.b))
    yield call(m(2, 3, m.a), m(m.c, m.a), self_num_batch_dims=2)
    yield call(m(m.b), m(m.b + 2)[2:])


def gated(m, *widths):
    """The kernels' formulas differ from ours in where an infinity becomes NaN."""
    if m.dtype.is_floating_point:  # some kernels are made of other ops, and take what those take
        yield call(*(m(m.a + 1, n * (m.b + 1), finite=True) for n in widths), 1)
        yield call(*(m(n * (m.a + 1), m.b + 1, finite=True) for n in widths), -2)


samples("aten.glu_jvp")(lambda m: gated(m, 1, 2, 2))
samples("aten.glu_backward_jvp")(lambda m: gated(m, 2, 1, 2, 1, 2))
