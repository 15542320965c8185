import torch

from tests.ops.aten.inputs import image
from tests.sampling import call, declines, opinfo, refused, samples, table_of

opinfo("nn.functional.avg_pool3d", "aten.avg_pool3d_backward")
declines("no decomposition for", "aten.avg_pool2d", "aten.avg_pool3d", dtypes=[torch.int64])


def unpooling(m, *size):
    places = m.ints([1, 0, 5, 3]).view(1, 1, *[1] * (len(size) - 2), 2, 2)
    return m(*places.shape, finite=True), places, size


def tied(m, axes):
    return m.tensor(m.index(2, 2, *[5] * axes))


@refused("aten.max_unpool2d")
def bad_unpooling(m):
    yield "indices", call(m(1, 1, 1), m.ints([[[-1]]]), [2, 2])


for axes in (2, 3):
    for kind in ("adaptive_max", "fractional_max"):
        name = f"aten.{kind}_pool{axes}d"
        opinfo(f"nn.functional.{kind}_pool{axes}d", name, f"{name}_backward")

    @samples(f"aten._adaptive_avg_pool{axes}d", reaches=f"aten._adaptive_avg_pool{axes}d_backward")
    @samples(f"aten.adaptive_max_pool{axes}d", reaches=f"aten.adaptive_max_pool{axes}d_backward")
    def adaptive(m, axes=axes):
        yield call(image(m, axes), [3, 13, 2][:axes])
        yield call(tied(m, axes), [2, 3, 1][:axes])

    @samples(
        f"aten.fractional_max_pool{axes}d", reaches=f"aten.fractional_max_pool{axes}d_backward"
    )
    def fractional(m, axes=axes):
        starts = m(m.a, m.c + 1, axes, low=0, high=0.99, finite=True).contiguous()
        yield call(image(m, axes), [2, 1, 2][:axes], [2, 2, 1][:axes], starts)
        yield call(
            tied(m, axes), [2] * axes, [3] * axes, m(1, 2, axes, low=0, high=0.99, finite=True)
        )


@samples("aten.max_pool3d_with_indices", reaches="aten.max_pool3d_with_indices_backward")
def max_pools(m):
    yield call(image(m, 3), [3, 2, 2], [1, 2, 1], [1, 0, 1])


@samples("aten.max_pool2d_with_indices", reaches="aten.max_pool2d_with_indices_backward")
def flat_max_pools(m):
    yield call(image(m, 2), [3, 2], [1, 2], [1, 0])
    yield call(tied(m, 2), [2], [2], [1], [2], True)


@samples("aten.avg_pool3d", reaches="aten.avg_pool3d_backward")
def mean_pools(m):
    for ceil, with_padding, divisor in [(True, True, None), (False, False, None), (True, False, 3)]:
        yield call(image(m, 3), [3, 2, 3], [2, 1, 3], [1, 0, 1], ceil, with_padding, divisor)
    yield call(m(2, 4, 5, 6), [2])


table_of(
    {
        "max_unpool2d": lambda m: [call(*unpooling(m, 2, 3))],
        "max_unpool3d": lambda m: [call(*unpooling(m, 1, 2, 3), [1] * 3, [0] * 3)],
    }
)


@samples("aten.avg_pool2d", reaches="aten.avg_pool2d_backward")
def flat_mean_pools(m):
    for ceil, with_padding, divisor in [(True, True, None), (False, False, None), (True, False, 3)]:
        yield call(image(m, 2), [3, 2], [2, 1], [1, 0], ceil, with_padding, divisor)
    yield call(m(2, 6, 8), [3], [2], [0], True)
