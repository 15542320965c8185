import torch

from tests.ops.aten.inputs import cube
from tests.sampling import call, opinfo, refused, samples, table_of

opinfo("unfold", "aten.unfold.default")
opinfo("as_strided_scatter", "aten.as_strided_scatter")


table_of(
    {
        "unfold": lambda m: [call(cube(m), 1, 2, 3), call(m(), 0, 1, 1)],
        "as_strided_copy": lambda m: [call(m(4, 5), [2, 3], [1, 2], 1)],
        "as_strided_scatter": lambda m: [call(m(4, 5), m(2, 3), [2, 3], [1, 2], 3)],
        "detach_copy": lambda m: [call(m.index(5, m.a, m.b))],
        "narrow_copy": lambda m: [call(cube(m), 1, -2, 2)],
        "permute_copy": lambda m: [call(cube(m), [2, 0, 1])],
        "select_copy.int": lambda m: [call(cube(m), 1, -1)],
        "slice_copy.Tensor": lambda m: [call(cube(m), 1, 1, None, 2), call(cube(m), 0, None, -1)],
        "split_copy.Tensor": lambda m: [call(cube(m), 2, 1)],
        "unbind_copy.int": lambda m: [call(cube(m), 1)],
        "view_copy.default _reshape_copy": lambda m: [call(cube(m), [m.c, (m.a + 2) * (m.b + 2)])],
        "view_as_complex_copy": lambda m: [
            call(m(m.a + 1, 2, dtype=torch.float32).contiguous().clone())
        ],
        "view_as_real_copy": lambda m: [call(m(m.a, m.b, dtype=torch.complex64))],
    }
)


@samples("aten.view.dtype", "aten.view_copy.dtype")
def as_another_dtype(m):
    yield call(m(m.a, 8, finite=True), torch.int16)
    for dtype in (torch.int32, torch.uint8, torch.int64, m.dtype):
        yield call(m(m.a, m.b, 8, finite=True), dtype)
    yield call(m(m.a, m.b, dtype=torch.float32), torch.int32)
    yield call(m(dtype=torch.float64), torch.int64)
    for dtype in (torch.float32, torch.bfloat16, torch.complex64, torch.int64, torch.int8):
        yield call(m.index(2**14, m.a, 4, low=-(2**14), dtype=torch.int16), dtype)
    yield call(m(m.a, m.b, dtype=torch.complex64), torch.float32)


@refused("aten.view.dtype")
def bytes_that_do_not_add_up(m):
    yield "divisible", call(m(2, 3), torch.float64)
    yield "dim", call(m(), torch.uint8)
