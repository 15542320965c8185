import torch

from tests.sampling import call, refused, samples


def crowd(m, count):
    options = {"finite": True, "dtype": torch.float64}
    first = m(count, 2, low=0, high=count**0.5, **options)
    return m.tensor(torch.cat([first, first + m(count, 2, low=1, high=5, **options)], 1))


def chain(m, count):
    """Each box overlaps its neighbours only, so the fate of each hangs on all before it."""
    return m.tensor([[i, 0, i + 2, 1] for i in range(count)]), m.tensor(range(count, 0, -1))


@samples("torchvision.nms")
def suppressions(m):
    yield call(crowd(m, 3 * m.b), m(3 * m.b), 0.3)
    yield call(crowd(m, 600), m.tensor(m.index(9, 600)), 0.2)
    yield call(*chain(m, 270), 0.25)
    odd = [[0, 0, 0, 0], [0, 0, 0, 0], [3, 3, 0, 0], [0, 0, 3, 3], [3, 0, 0, 3], [1, 1, 2, 2]]
    for threshold in (-0.5, 0.0, 1.0):
        yield call(m.tensor(odd + odd), m(12), threshold)
    yield call(m(m.d, 4), m(m.d), 0.1)
    # In float32, the overlaps of 3/10 and 7/10 round to either side of these thresholds.
    for width, threshold in (3, 0.3), (5, 0.5), (7, 0.7):
        yield call(m.tensor([[0, 0, 10, 1], [0, 0, width, 1]]), m.tensor([2, 1]), threshold)
    yield call(crowd(m, 0), m(0), 0.5)
    yield call(crowd(m, 1), m(1), 0.5)


@refused("torchvision.nms")
def bad_suppressions(m):
    yield "dets must be 2-D", call(m(4), m(1), 0.5)
    yield "dets must have shape", call(m(3, 5), m(3), 0.5)
    yield "scores must have shape", call(m(3, 4), m(2), 0.5)
    yield "dtype", call(m(3, 4), m(3).double(), 0.5)
