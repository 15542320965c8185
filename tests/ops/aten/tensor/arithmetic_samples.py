import math

import torch

from tests.ops.aten.inputs import binary, edges, unary
from tests.sampling import call, declines, samples, table_of

for name in ("reciprocal", "rsqrt", "sigmoid", "log2", "log10", "abs"):
    declines("no decomposition for", f"aten.{name}.default", dtypes=[torch.complex64])
declines("no decomposition for", "aten.clamp.default", "aten.clamp.Tensor", dtypes=[torch.bool])


@samples("aten.trunc.default", "aten.floor.default", "aten.ceil.default", "aten.round.default")
def roundings(m):
    yield from unary(m)
    yield call(
        m.tensor([0.5, 1.5, 2.5, -0.5, -1.5, -2.5, 0.49999997, -0.2, 2**23 + 1], torch.float32)
    )


@samples("aten.log2.default", "aten.log10.default")
def logarithms(m):
    yield call(m(m.a, m.b, low=0.1, high=9))
    yield from unary(m)


def exponentials(m):
    """No NaN: its gradient in the kernel depends on whether it lies in a vector's lanes."""
    yield call(m(m.a, m.b, finite=True), 1.5, 0.7, 2)
    yield call(edges(m))
    yield call(m.tensor([math.inf, -math.inf], torch.float32))


def limits(m):
    low, high = m(m.b, high=0), m(m.a, 1, low=0)
    return [call(m(m.a, m.b), low, high), call(m(m.a, m.b), None, high), call(m(m.b), high, low)]


table_of(
    {
        "neg.default abs.default sign.default relu.default": unary,
        "reciprocal.default rsqrt.default sigmoid.default": unary,
        "sub.Tensor": lambda m: [*binary(m), call(m(m.a, m.b), m(m.b), alpha=3)],
        "maximum.default minimum.default": binary,
        "clamp.default": lambda m: [
            call(m(m.a, m.b), *ends) for ends in [(0, 1), (None, 0.5), (1,)]
        ],
        "clamp.Tensor": limits,
        "hardtanh.default": lambda m: [call(m(m.a, m.b)), call(m(m.a, m.b), 0.5, 1.5)],
        "leaky_relu.default": lambda m: [call(m(m.a, m.b), 0.3), *unary(m)],
        "elu.default": exponentials,
    }
)
