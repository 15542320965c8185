import torch

from tests.sampling import call, samples, table_of


def products(m, *batch, adds=False):
    left, right = m(*batch, m.a, m.b), m(*batch, m.b, m.c)
    for dtype in (torch.promote_types(m.dtype, torch.float32), m.dtype):
        if adds:
            yield call(m(m.c), left, right, dtype, beta=0.5, alpha=2)
            yield call(m(*batch, m.a, m.c, dtype=dtype), left, right, dtype)
        else:
            yield call(left, right, dtype)


def image(m, *extents):
    return m(m.a + 1, 4, *(n + 5 for n in extents or (m.b, m.c)))


def fused_convolution(m, adds):
    x, weight = image(m), m(6, 2, 3, 3)
    added = [m(x.shape[0], 6, *x.shape[2:]), 0.5] if adds else []
    yield call(x, weight, *added, m(6), [1, 1], [1, 1], [1, 1], 2)


HINTS = (False, False, True)
table_of(
    {
        "mm.dtype": products,
        "bmm.dtype": lambda m: products(m, m.d),
        "addmm.dtype": lambda m: products(m, adds=True),
        "baddbmm.dtype": lambda m: products(m, m.d, adds=True),
        "cudnn_convolution.default": lambda m: [
            call(image(m), m(6, 2, 3, 2), [1, 0], [2, 1], [1, 2], 2, *HINTS),
            call(image(m, 0, 1, 2), m(3, 4, 2, 2, 2), [0] * 3, [1] * 3, [1] * 3, 1, *HINTS),
        ],
        "cudnn_convolution_transpose": lambda m: [
            call(image(m), m(4, 3, 3, 2), [1, 0], [1, 0], [2, 1], [1, 2], 2, *HINTS)
        ],
        "cudnn_convolution_relu": lambda m: fused_convolution(m, False),
        "cudnn_convolution_add_relu": lambda m: fused_convolution(m, True),
        "_conv_depthwise2d": lambda m: [
            call(image(m), m(8, 1, 3, 2), [3, 2], m(8), [2, 1], [1, 0], [1, 2])
        ],
        "conv_depthwise3d": lambda m: [
            call(image(m, 0, 1, 2), m(4, 1, 2, 2, 2), [2] * 3, None, [1] * 3, [1] * 3, [1] * 3)
        ],
        "_fused_dropout": lambda m: [call(m(m.a, m.b, finite=True), 0.7)],
        "_masked_scale": lambda m: [
            call(m(m.a, m.b), m.index(2, m.a, m.b, dtype=torch.uint8), 1.5)
        ],
    }
)


@samples("aten.cudnn_grid_sampler", reaches="aten.cudnn_grid_sampler_backward")
def grid_sampler(m):
    yield call(image(m), m(m.a + 1, m.d, m.e, 2, low=-1.2, high=1.2, finite=True))


@samples("aten.cudnn_affine_grid_generator", reaches="aten.cudnn_affine_grid_generator_backward")
def affine_grid(m):
    # Finite: the middle of the grid is 0 only up to rounding, and would multiply an infinity.
    yield call(m(3, 2, 3, finite=True), 3, 1, m.b + 2, m.c + 2)


def ctc_problems(m):
    """In the second, the first target cannot fit."""
    for frames in ([6, 4, 5], [3, 6, 6]):
        yield m(6, 3, m.b + 4, finite=True), m.ints([1, 1, 2, 3, 1], torch.int32), frames, [3, 0, 2]


@samples("aten._cudnn_ctc_loss.default")
def ctc(m):
    for problem in ctc_problems(m):
        yield call(*problem, 0, True, True)


@samples("aten._cudnn_ctc_loss.Tensor")
def ctc_with_tensors(m):
    for scores, targets, *lengths in ctc_problems(m):
        yield call(
            scores, targets, *(m.ints(each, torch.int32) for each in lengths), 0, True, False
        )


@samples("aten._scaled_grouped_mm")
def scaled_grouped_mm(m):
    def matrix(*shape):
        return m(*shape, finite=True, dtype=torch.float32).to(torch.float8_e4m3fn)

    def scale(*shape):
        return m(*shape, low=0.5, finite=True, dtype=torch.float32)

    ends, rows, columns = m.ints([16, 16, 48], torch.int32), m.a + 1, 16
    yield call(matrix(48, 16), matrix(3, columns, 16).mT, scale(48), scale(3, columns), ends)
    yield call(matrix(3, rows, 16), matrix(48, 16).mT, scale(3, rows), scale(48), ends)
    yield call(matrix(rows, 48), matrix(columns, 48).mT, scale(3 * rows), scale(3 * columns), ends)
    yield call(matrix(3, rows, 16), matrix(3, columns, 16).mT, scale(3, rows), scale(3, columns))


@samples("aten._scaled_grouped_mm_v2")
def scaled_grouped_mm_with_recipes(m):
    for (left, right, by_row, by_column, *ends), _ in scaled_grouped_mm(m):
        yield call(left, right, [by_row], [1], [0], [by_column], [1], [0], *ends)
