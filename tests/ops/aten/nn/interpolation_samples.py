from tests.sampling import call, samples


def gradients(m, axes, *align):
    """Larger and smaller; by factors that do not follow from the sizes, and that do; one pixel."""
    for sizes, counts, factors in [
        ([m.d + 2, m.b + 3, 3], [17, 4, 9], []),
        ([5, 7, 6], [9, 3, 10], [1.99, 0.55, 1.8]),
        ([3, 4, 2], [6, 4, 4], [2.0, 1.0, 2.0]),
        ([4, 1, 2], [1, 3, 1], []),
    ]:
        grad = m(m.a + 1, 2, *counts[:axes], finite=bool(align))
        yield call(grad, counts[:axes], [m.a + 1, 2, *sizes[:axes]], *align, *factors[:axes])


for axes in (1, 2, 3):

    @samples(
        f"aten.upsample_nearest{axes}d_backward", f"aten._upsample_nearest_exact{axes}d_backward"
    )
    def nearest(m, axes=axes):
        return gradients(m, axes)


for name, axes in {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}.items():

    @samples(f"aten.upsample_{name}{axes}d_backward")
    def interpolated(m, axes=axes):
        return [*gradients(m, axes, False), *gradients(m, axes, True)]


@samples("aten.upsample_linear1d.default")
def _(m):
    for align in (False, True):
        yield call(m(m.a + 1, 2, m.b + 1), [7], align)
    yield call(m(2, 3, 5), [5], False)
    yield call(m(1, 2, 5, finite=True), [9], False, 1.99)


@samples("aten.upsample_trilinear3d.default")
def volumes(m):
    for align in (False, True):
        yield call(m(m.a + 1, 2, m.b + 1, 3, 4, finite=True), [7, 2, 9], align)
    yield call(m(1, 2, 5, 7, 6, finite=True), [9, 3, 10], False, 1.99, 0.55, 1.8)
