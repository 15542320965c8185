import torch

from tests.aten.inputs import cube
from tests.sampling import call, opinfo, table_of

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
