import torch

from tests.ops.aten.inputs import one_batch, pair, whole
from tests.sampling import call, declines, refused, samples, table_of

ACTIVATIONS = "elu glu hardsigmoid hardswish hardtanh sigmoid tanh gelu softplus"


for name in ACTIVATIONS.split():
    samples(f"aten.{name}.default", reaches=f"aten.{name}_backward")(one_batch)


@samples("aten.glu.default", reaches="aten.glu_backward")
def halves(m):
    yield call(m(2 * m.a + 2, m.b + 1, finite=True), 0)


@samples("aten.softplus.default", reaches="aten.softplus_backward")
def sharpness(m):
    yield call(m(m.a, m.b, finite=True), 2.0, 1.5)


@samples("aten.gelu.default", reaches="aten.gelu_backward")
def approximation(m):
    yield call(m(m.a, m.b, finite=True), approximate="tanh")


samples("aten.log_sigmoid_forward", reaches="aten.log_sigmoid_backward")(one_batch)


@samples("aten._prelu_kernel", reaches="aten._prelu_kernel_backward")
def slopes(m):
    yield call(m(m.a, m.b, finite=True), m(m.b, finite=True))


@refused("aten.celu")
def bad_alpha(m):
    yield "alpha", call(m(3), 0.0)


table_of(
    {
        "hardshrink.default": lambda m: [*one_batch(m), call(m(m.a, m.b), 1.25)],
        "mish.default silu.default": one_batch,
        "threshold_backward": lambda m: [
            call(*pair(m), 0),
            call(m(m.a), m(m.a, dtype=torch.float64), 0.5),
        ],
        "gelu": lambda m: [call(m(m.a, m.b)), call(m(m.a, m.b), approximate="tanh")],
        "celu": lambda m: [call(m(m.a, m.b)), call(m(m.a, m.b), -0.5)],
        "threshold": lambda m: [
            call(m(m.a, m.b), 0.5, 2.5),
            call(whole(m, 30, low=-3, high=3), -0.5 * m.dtype.is_signed, 9),
        ],
        "hardshrink_backward softshrink_backward": lambda m: [
            call(m(m.a, m.b), m(m.a, m.b, finite=True), 0.5)
        ],
    }
)


declines("no decomposition for", "aten.threshold_backward", dtypes=[torch.bool])
