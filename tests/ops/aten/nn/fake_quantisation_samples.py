import math

import torch

from tests.sampling import call, refused, samples

OBSERVER = "aten._fused_moving_avg_obs_fq_helper_functional"


def scales(m, *shape):
    return m(*shape, low=0.05, high=0.3, finite=True, dtype=torch.float32)


def zeros(m, *shape):
    return m.index(4, *shape, low=-4, dtype=torch.int32)


def fractions(m, *shape):
    return m(*shape, low=-9, high=9, finite=True, dtype=torch.float32)


@samples("aten.fake_quantize_per_tensor_affine_cachemask")
def per_tensor(m):
    yield call(m(m.a, m.b, m.c, m.d), 0.1, 2, -8, 7)
    yield call(m(), 0.03, 0, 0, 255)
    yield call(m(m.a), 1e-5, 0, -(2**31), 2**31 - 1)


@refused("aten.fake_quantize_per_tensor_affine_cachemask")
def bad_levels(m):
    yield "zero_point", call(m(3), 0.1, 8, -8, 7)
    yield "quant_min must", call(m(3), 0.1, 0, 7, -8)


@samples("aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def with_tensors(m):
    yield call(m(m.a, m.b, m.c, m.d), scales(m, 1), zeros(m, 1), m.ints([1]), -8, 7)
    yield call(m(m.a, m.b), scales(m).double(), fractions(m, 1, 1), m.ints(1), -3, 3)
    yield call(m(m.a), scales(m), zeros(m), m.ints([0]), -8, 7)
    yield call(m(), scales(m, 1), zeros(m, 1), m.ints([1]), -8, 7)


@samples("aten.fake_quantize_per_channel_affine_cachemask")
def per_channel(m):
    for points in (zeros, fractions, lambda *a: fractions(*a).half()):
        yield call(m(m.a, m.b, m.c, m.d), scales(m, m.b), points(m, m.b), 1, -8, 7)
        yield call(m(m.a), scales(m, m.a), points(m, m.a), 0, -8, 7)


@refused("aten.fake_quantize_per_channel_affine_cachemask")
def bad_channels(m):
    for point in (8, -9):
        yield "zero_point", call(m(2), scales(m, 2), m.ints([0, point], torch.int32), 0, -8, 7)
    yield "axis", call(m(2), scales(m, 2), zeros(m, 2), -1, -8, 7)
    yield "scale", call(m(3), scales(m, 2), zeros(m, 2), 0, -8, 7)


@samples(
    "aten._fake_quantize_learnable_per_tensor_affine",
    reaches="aten._fake_quantize_learnable_per_tensor_affine_backward",
)
def learnable_per_tensor(m):
    yield call(m(m.a, m.b, m.c, m.d), scales(m, 1), m.tensor([1.3], torch.float32), -8, 7)
    for point in (-2.0, 2.5, -20.0):
        yield call(m(m.a, m.b), scales(m, 1), m.tensor([point], torch.float32), -8, 7, 0.25)
    yield call(m(), scales(m, 1), fractions(m, 1), 0, 15)


@samples(
    "aten._fake_quantize_learnable_per_channel_affine",
    reaches="aten._fake_quantize_learnable_per_channel_affine_backward",
)
def learnable_per_channel(m):
    yield call(m(m.a, m.b, m.c, m.d), scales(m, m.b), fractions(m, m.b), 1, -8, 7)
    yield call(m(m.a, m.b), scales(m, m.a), fractions(m, m.a), 0, 0, 15, 0.25)
    yield call(m(m.a), scales(m, m.a), fractions(m, m.a), 0, -8, 7)


def state(m, *shape, low=-1.0, high=1.5):
    extremes = (torch.full(shape, each, device=m.device) for each in (low, high))
    return *extremes, scales(m, *shape or [1]).contiguous(), zeros(m, *shape or [1]).contiguous()


@samples(OBSERVER)
def observed(m):
    def x(*shape, **options):
        return m(*(size + 1 for size in shape), finite=True, **options)

    on, off, unused = m.ints([1]), m.ints([0]), {"low": math.inf, "high": -math.inf}
    yield call(x(m.a, m.b, m.c, m.d), on, on, *state(m), 0.1, 0, 255, -1)
    yield call(x(m.a, m.b), on, on, *state(m, **unused), 0.1, -128, 127, -1, False, True)
    yield call(x(m.a), on, off, *state(m), 0.1, 0, 15, 0)
    yield call(x(m.a), off, on, *state(m, **unused), 0.1, 0, 15, 0)
    yield call(x(m.a, low=-1e-4, high=2e-4), on, on, *state(m, **unused), 0.1, 0, 255, -1)
    yield call(x(m.a, m.b), off, on, *state(m, m.b + 1), 0.1, -8, 7, 1, True)
    yield call(x(m.a, m.b), on, on, *state(m, 0), 0.1, -8, 7, 0, True)
    for is_symmetric in (False, True):
        options = (0.3, -127, 127, 0, True, is_symmetric)
        yield call(x(m.a, m.b, m.c), on, on, *state(m, m.a + 1), *options)


@refused(OBSERVER)
def badly_observed(m):
    on = m.ints([1])
    yield "ch_axis", call(m(2, 3), on, on, *state(m, 3), 0.1, -8, 7, 1, True)
    yield "ch_axis", call(m(2, 3), on, on, *state(m), 0.1, -8, 7, 2)
    yield "float32", call(m(2, 3).double(), on, on, *state(m), 0.1, -8, 7, -1)
