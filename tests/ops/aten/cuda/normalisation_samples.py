import torch

from tests.sampling import call, samples


def statistic(m, *shape, low=-2.0):
    """CUDA keeps these in float32 for 16-bit inputs."""
    return m(*shape, low=low, finite=True, dtype=torch.promote_types(m.dtype, torch.float32))


def images(m):
    return [m(m.a, m.b, m.c, 2), m(m.a, m.b)]


def saved(m):
    return statistic(m, m.b), statistic(m, m.b, low=0.5)


@samples("aten.batch_norm_stats")
def statistics(m):
    for image in images(m):
        yield call(image, 1e-5)


def ranks(m):
    return images(m)[0], statistic(m, 3, m.b), statistic(m, 3, m.b, low=0.5), None, None, 0.1, 1e-5


@samples("aten.batch_norm_gather_stats")
def gathered(m):
    yield call(*ranks(m), 7)


@samples("aten.batch_norm_gather_stats_with_counts")
def gathered_with_counts(m):
    yield call(*ranks(m), m.tensor([5, 0, 9], torch.promote_types(m.dtype, torch.float32)))


@samples("aten.batch_norm_elemt")
def normalised(m):
    yield call(images(m)[0], *saved(m), *saved(m), 1e-5)
    yield call(images(m)[1], None, None, *saved(m), 1e-5)


@samples("aten.batch_norm_backward_reduce")
def sums(m):
    yield call(images(m)[0], images(m)[0], *saved(m), m(m.b), True, True, True)
    yield call(images(m)[1], images(m)[1], *saved(m), None, True, False, False)


@samples("aten.batch_norm_backward_elemt")
def gradient(m):
    counts = m.ints([5, 9], torch.int32)
    yield call(images(m)[0], images(m)[0], *saved(m), statistic(m, m.b), *saved(m), counts)
    yield call(images(m)[1], images(m)[1], *saved(m), None, *saved(m), counts)


@samples("aten._fused_rms_norm_backward")
def rms_norm_backward(m):
    grad, x = m(m.a, m.b, m.c), m(m.a, m.b, m.c)
    yield call(grad, x, [m.c], statistic(m, m.a, m.b, 1, low=0.5), m(m.c), [True, True])
    yield call(grad, x, [m.b, m.c], statistic(m, m.a, 1, 1, low=0.5), None, [True, False])
