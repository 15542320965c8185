import torch

from metas.checks import INTEGERS
from tests.sampling import call, declines, refused, table_of

DEFAULT = {"generator": None}


def grid(m):
    return m(m.a, m.b, finite=True)


def chances(m, *shape):
    return m(*shape, low=0.1, high=0.3, finite=True)


def made(m, *first, **options):
    return [call(*first, [m.a, m.b], device=m.device, **options)]


def like(m, *bounds, **options):
    other = {"dtype": torch.float64, "memory_format": torch.channels_last}
    yield call(grid(m), *bounds, **options)
    yield call(m(2, 3, 2, 2, finite=True), *bounds, **options, **other)


def integers(m, *bounds):
    return made(m, *bounds, **DEFAULT) + made(m, *bounds, dtype=torch.int16, **DEFAULT)


@refused("aten.bernoulli.default")
def bad_chances(m):
    yield "p", call(m.tensor([1.5]))


@refused("aten.multinomial")
def bad_weights(m):
    yield "self", call(m.tensor([1, -1]), 1)
    yield "self", call(m.tensor([0, 0]), 1, True)


table_of(
    {
        "rand_like.default randn_like.default": like,
        "random.default": lambda m: [call(grid(m))],
        "rand_like.generator randn_like.generator": lambda m: like(m, **DEFAULT),
        "rand.generator randn.generator": lambda m: made(m, **DEFAULT),
        "randint.default": lambda m: made(m, 2, dtype=m.dtype.to_real()),
        "randint.generator": lambda m: integers(m, 9),
        "randint.low": lambda m: made(m, -3, 9, dtype=torch.int32),
        "randint.low_generator": lambda m: integers(m, -3, 9),
        "randint_like.default": lambda m: like(m, 2),
        "random.to": lambda m: [call(grid(m), 2)],
        "randint_like.generator": lambda m: like(m, 2, **DEFAULT),
        "randint_like.low_dtype": lambda m: like(m, 0, 2),
        "random.from": lambda m: [call(grid(m), 0, 2)],
        "randint_like.low_generator_dtype": lambda m: like(m, 0, 2, **DEFAULT),
        "bernoulli.default": lambda m: [call(chances(m, m.a, m.b))],
        "bernoulli.p geometric": lambda m: [call(grid(m), 0.3)],
        "bernoulli.Tensor": lambda m: [call(grid(m), chances(m, m.b))],
        "uniform normal_functional log_normal cauchy": lambda m: [call(grid(m), 1.0, 2.0)],
        "exponential normal.Tensor_float": lambda m: [call(grid(m), 2.0)],
        "normal.float_Tensor": lambda m: [call(1.0, chances(m, m.a, m.b))],
        "normal.Tensor_Tensor": lambda m: [call(grid(m), chances(m, m.b))],
        "normal.float_float": lambda m: made(m, 1.0, 2.0),
        "multinomial": lambda m: [
            call(chances(m, m.a + 1, m.d + 2), count, again)
            for count, again in [(2, False), (m.d + 3, True)]
        ],
        "rrelu_with_noise_functional": lambda m: [
            call(grid(m).contiguous(), grid(m).contiguous(), 0.1, 0.3, training)
            for training in (True, False)
        ],
        "rrelu_with_noise_backward": lambda m: [
            call(grid(m), grid(m), grid(m), 0.1, 0.3, training, False) for training in (True, False)
        ],
    }
)


declines(
    "no decomposition for",
    "aten.normal",
    "aten.rrelu_with_noise_backward",
    dtypes=[torch.complex64],
)
declines("so wide a range", "aten.random", dtypes=[torch.float64])


declines("no decomposition for", "aten.rrelu_with_noise_backward", dtypes=[torch.bool, *INTEGERS])
declines("no decomposition for", "aten.rrelu_with_noise_functional", dtypes=[torch.float16])


def dropouts(m):
    """Floats only: torch's meta refuses the integers that the kernel takes."""
    dtype = m.dtype if m.dtype.is_floating_point else torch.float32
    yield call(m(m.a + 1, m.b + 1, finite=True, dtype=dtype), 0.3, True)


table_of(
    {
        "randn.default": lambda m: made(m, dtype=m.dtype),
        "randperm.default": lambda m: [call(m.d, device=m.device)],
        "native_dropout.default": dropouts,
    }
)
