from tests.ops.aten.inputs import image
from tests.sampling import call, opinfo, samples

opinfo(
    "_upsample_bilinear2d_aa",
    "aten._upsample_bilinear2d_aa.default",
    "aten._upsample_bilinear2d_aa_backward",
)


for axes in (1, 2, 3):
    for stem in ("upsample_nearest", "_upsample_nearest_exact"):

        @samples(f"aten.{stem}{axes}d.default")
        def resizings(m, axes=axes):
            yield call(image(m, axes), [17, 4, 9][:axes])
            yield call(m(1, 2, *[3] * axes), [3, 6, 3][:axes], *[1.25, 2.3, 1.3][:axes])
            yield call(m(1, 2, *[6] * axes), [7] * axes, *[2.5] * axes)

        @samples(f"aten.{stem}{axes}d.vec")
        def scalings(m, axes=axes):
            yield call(image(m, axes), [17, 4, 9][:axes], None)
            yield call(image(m, axes), None, [2.0, 0.5, 3.0][:axes])


for kind in ("bilinear", "bicubic", "lanczos"):

    @samples(f"aten._upsample_{kind}2d_aa.default", reaches=f"aten._upsample_{kind}2d_aa_backward")
    def antialiased(m):
        for align in (False, True):
            yield call(image(m, 2, finite=True), [3, 13], align)
        yield call(m(1, 2, 9, 7, finite=True), [3, 10], False, 0.4, 1.5)
        yield call(m(1, 2, 9, 7, finite=True), [1, 7], True)


@samples("aten.upsample_bilinear2d.default", "aten.upsample_bicubic2d.default")
def interpolated(m):
    for align in (False, True):
        yield call(image(m, 2, finite=True), [3, 13], align)
    yield call(m(1, 2, 9, 7, finite=True), [3, 10], False, 0.4, 1.5)
