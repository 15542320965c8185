from tests.ops.aten.inputs import finite_batch, image
from tests.sampling import call, samples, table_of

for axes in (1, 2, 3):

    @samples(f"aten.reflection_pad{axes}d", reaches=f"aten.reflection_pad{axes}d_backward")
    def mirrored(m, axes=axes):
        yield call(m(m.a + 1, 2, *[5, 4, 6][:axes]), [2, 1] * axes)


for axes in (1, 2, 3):

    @samples(f"aten.replication_pad{axes}d", reaches=f"aten.replication_pad{axes}d_backward")
    def paddings(m, axes=axes):
        yield call(image(m, axes), [2, 3, -1, 1, 0, -1][: 2 * axes])


table_of(
    {
        "constant_pad_nd": lambda m: [
            call(image(m, 2), [1, 2, 0, -1], 3),
            call(m(m.a, m.b + 2), [-2, 1]),
            call(m(m.a), []),
        ],
        "im2col": lambda m: [call(finite_batch(m), [2, 3], [1, 1], [1, 0], [2, 1])],
        "col2im": lambda m: [call(m(m.a + 1, 8, 6), [3, 4], [2, 2], [1, 1], [0, 0], [1, 1])],
    }
)
