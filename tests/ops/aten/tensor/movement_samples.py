from tests.ops.aten.inputs import cube
from tests.sampling import call, declines, opinfo, refused, table_of

opinfo("slice_scatter", "aten.slice_scatter.default")
opinfo("diagonal", "aten.diagonal.default")
opinfo("repeat", "aten.repeat.default")
opinfo("flip", "aten.flip.default")
declines("parts of the storage", "aten.as_strided.default")


@refused("aten.as_strided.default")
def beyond(m):
    yield "beyond the storage", call(m(6), [3, 3], [3, 1])


def slices(m):
    yield call(m(m.a, 7), m(m.a, 3), 1, 2, 5)
    yield call(m(7, m.b), m(3, m.b), 0, -6, None, 2)
    yield call(m(m.a, 4), m(m.a, 0), -1, 3, 1)


table_of(
    {
        "alias.default": lambda m: [call(cube(m))],
        "unsqueeze.default": lambda m: [call(cube(m), -2), call(m(), 0)],
        "squeeze.dims": lambda m: [call(m(m.a + 2, 1, 2, 1), [1, -2]), call(m(), [0])],
        "select.int": lambda m: [call(cube(m), 1, -2), call(cube(m), -3, 1)],
        "split_with_sizes.default": lambda m: [call(m(m.a, 6), [2, 0, 4], -1)],
        "flip.default": lambda m: [call(cube(m), [0, -1]), call(m(), [0])],
        "repeat.default": lambda m: [call(m(m.a, m.b), [2, 1, 3]), call(m(m.a), [0])],
        "copy.default": lambda m: [call(m(m.a, m.b), m(m.b)), call(m(m.b), m.index(5, m.b))],
        "slice_scatter.default": slices,
        "as_strided.default": lambda m: [
            call(m(4, 5), [2, 3], [1, 2], 1),
            call(m(4, 5), [3, 1, 4], [1, 9, 3], 2),
            call(m(4, 5), [3, 2], [0, 7]),
        ],
        "diagonal.default": lambda m: [call(cube(m), 1, 2, 0), call(cube(m), -1), call(m(2, 3), 4)],
    }
)
