import math

import torch

from tests.ops.aten.inputs import binary, unary, whole
from tests.sampling import call, declines, opinfo, refused, table_of

opinfo("log1p", "aten.log1p.default")
opinfo("expm1", "aten.expm1.default")
opinfo("tan", "aten.tan.default")
opinfo("sinh", "aten.sinh.default")
opinfo("cosh", "aten.cosh.default")
opinfo("tanh", "aten.tanh.default")
opinfo("asinh", "aten.asinh.default")
opinfo("acosh", "aten.acosh.default")
opinfo("atanh", "aten.atanh.default")
opinfo("atan", "aten.atan.default")
opinfo("asin", "aten.asin.default")
opinfo("acos", "aten.acos.default")
opinfo("atan2", "aten.atan2.default")


def divisions(m, **options):
    yield call(m(m.a, m.b), m(m.b, low=0.5) if m.dtype != torch.bool else m(m.b) | True, **options)
    yield call(whole(m, m.a, m.b), 2 * whole(m, m.b) + 1, **options)
    yield call(
        m.ints([2**63 - 1, -(2**63), 2**60 + 1]), m.ints([[1], [3], [-(2**31) - 1]]), **options
    )
    yield call(
        m.tensor([[1.0], [-0.0], [-1]], torch.float32),
        m.tensor([0.1, 0, -math.inf], torch.float32),
        **options,
    )


@refused("aten.remainder.Tensor")
def zero_divisor(m):
    yield "zero", call(m.ints([1]), m.ints([0]))


table_of(
    {
        "log1p expm1 tan sinh cosh tanh asinh acosh atanh atan asin acos": unary,
        "atan2": binary,
        "remainder.Tensor": divisions,
        "remainder.Scalar": lambda m: [call(m(m.a, m.b), 0.75), call(whole(m, m.b), 3)],
        "remainder.Scalar_Tensor": lambda m: [
            call(7, 2 * whole(m, m.b) + 1),
            call(0.5, m(m.b, low=0.5)),
        ],
        "div.Tensor_mode": lambda m: [
            c for mode in ("floor", "trunc", None) for c in divisions(m, rounding_mode=mode)
        ],
        "div.Scalar_mode": lambda m: [
            call(m(m.a, m.b), 0.3, rounding_mode="floor"),
            call(whole(m, m.b), 3, rounding_mode="trunc"),
        ],
    }
)


# These are core, so their complex forms stay in the graph.
COMPLEX = "acos acosh asin asinh atan atanh cosh expm1 log1p sinh tan tanh"
for name in COMPLEX.split():
    declines("no decomposition for", f"aten.{name}.default", dtypes=[torch.complex64])


declines(
    "no decomposition for",
    "aten.div.Scalar_mode",
    "aten.div.Tensor_mode",
    dtypes=[torch.complex64, torch.bool],
)
