import torch

from tests.sampling import call, refused, samples

KERNEL_DTYPES = (torch.float16, torch.float32, torch.float64)
"""The kernels return an empty result before they see that they lack another."""


def images(m, planes=1):
    """Never without pixels, which the kernels would read all the same."""
    return m(max(m.a, 1), m.c * planes, m.d + 4, m.e + 3)


def boxes(m, scale=1.0):
    """Of all sizes, and some partly outside the image."""
    count, options = m.b, {"finite": True, "dtype": torch.float64}
    first = m(count, 2, low=-3, high=m.e + 2, **options)
    corners = torch.cat([first, first + m(count, 2, low=0.1, high=m.d + 4, **options)], 1)
    return m.tensor(torch.cat([m.index(m.a, count, 1), corners / scale], 1))


def odd_boxes(m, flipped=True):
    height, width = m.d + 4, m.e + 3
    corners = [
        [0, 0, width, height],
        [0, 0, width - 1, height - 1],
        [2, 1, 2, 1],
        [1, 0, 1, 3],
        [0.5, 1.5, 2.5, 3.5],
        [-2.5, -1.5, -0.5, 1],
        [-30, -20, -10, -5],
        [40, 1, 50, 3],
        [-37, -41, 59, 47],
        *([[8, 9, 1, 0]] if flipped else []),
    ]
    return m.tensor([[i % max(m.a, 1), *box] for i, box in enumerate(corners)])


def without_boxes(m, input, *rest):
    if m.dtype in KERNEL_DTYPES:
        yield call(input, boxes(m)[:0], *rest)


@samples("torchvision.roi_align", reaches="torchvision._roi_align_backward")
def aligned(m):
    yield call(images(m), boxes(m), 1.0, 2, 3, 2, False)
    yield call(images(m), boxes(m, 0.3), 0.3, 3, 1, 3, True)
    yield call(images(m), odd_boxes(m), 1.0, 2, 2, 1, True)
    yield from without_boxes(m, images(m), 1.0, 2, 3, 2, False)
    yield call(images(m), boxes(m, 0.25), 0.25, 2, 3, -1, True)
    yield call(images(m), odd_boxes(m), 1.0, 3, 2, 0, False)
    yield call(images(m), odd_boxes(m), 1.0, 1, 2, 0, True)
    yield from without_boxes(m, images(m), 1.0, 2, 3, 0, False)


@samples("torchvision.ps_roi_align", reaches="torchvision._ps_roi_align_backward")
def sensitive_aligned(m):
    yield call(images(m, 6), boxes(m), 1.0, 2, 3, 2)
    yield call(images(m, 4), odd_boxes(m), 1.0, 2, 2, 1)
    yield from without_boxes(m, images(m, 6), 1.0, 3, 2, 2)
    yield call(images(m, 6), boxes(m, 0.25), 0.25, 3, 2, -1)
    yield call(images(m, 2), odd_boxes(m), 1.0, 1, 2, 0)


@samples("torchvision.roi_pool", reaches="torchvision._roi_pool_backward")
def pooled(m):
    yield call(images(m), boxes(m), 1.0, 2, 3)
    yield call(images(m), boxes(m, 0.3), 0.3, 7, 7)
    yield call(m.tensor(m.index(3, max(m.a, 1), 2, m.d + 4, m.e + 3)), odd_boxes(m), 1.0, 3, 2)
    yield from without_boxes(m, images(m), 1.0, 2, 3)
    lowest = [[-torch.inf, -torch.inf, torch.nan, 1], [-torch.inf, torch.nan, 1, torch.inf]]
    yield call(m.tensor([[lowest]]), m.tensor([[0, 0, 0, 3, 1]]), 1.0, 1, 2)


@samples("torchvision.ps_roi_pool", reaches="torchvision._ps_roi_pool_backward")
def sensitive_pooled(m):
    yield call(images(m, 6), boxes(m), 1.0, 2, 3)
    yield call(images(m, 7), boxes(m, 0.3), 0.3, 7, 1)
    yield call(images(m, 6), odd_boxes(m), 1.0, 3, 2)
    yield from without_boxes(m, images(m, 6), 1.0, 2, 3)


@refused("torchvision.roi_align")
def bad_alignments(m):
    yield "shape", call(images(m), boxes(m)[:, 1:], 1.0, 2, 3, 2, False)
    yield "dtype", call(images(m), boxes(m).double(), 1.0, 2, 3, 2, False)
    yield "pooled size", call(images(m), boxes(m), 1.0, -2, 3, 2, False)
    yield "negative width", call(images(m), m.tensor([[0, 8, 0, 1, 5]]), 1.0, 2, 3, 0, True)


@refused("torchvision.ps_roi_pool")
def bad_sensitive_pools(m):
    yield "multiple", call(images(m), boxes(m), 1.0, 3, 3)


@refused("torchvision.ps_roi_align")
def bad_sensitive_alignments(m):
    yield "multiple", call(images(m), boxes(m), 1.0, 3, 3, 2)
