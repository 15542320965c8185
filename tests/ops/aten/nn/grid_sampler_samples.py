import itertools
import math

from tests.sampling import call, opinfo, refused, samples

opinfo("nn.functional.grid_sample", "aten.grid_sampler_2d", "aten.grid_sampler_2d_backward")
opinfo("nn.functional.grid_sample", "aten.grid_sampler_3d", "aten.grid_sampler_3d_backward")


def warps(m, image, points, modes):
    axes = len(image)
    for mode, padding, align in itertools.product(modes, range(3), (False, True)):
        grid = m(m.a, *points, axes, low=-3, high=3, finite=True)
        yield call(m(m.a, m.c, *image), grid, mode, padding, align)
    # Borders, pixel centres and the halves between them, on an image with an axis of one pixel.
    exact = m.tensor([[x] * axes for x in (-1, -0.75, -0.5, 0, 0.25, 1)])[(None,) * axes]
    for mode, padding, align in [(0, 1, True), (0, 2, False), (1, 0, False), (0, 2, True)]:
        yield call(m(1, 2, *[1] * (axes - 1), 4, finite=True), exact, mode, padding, align)
    if m.non_finite:
        lost = m.tensor([[x] + [0.1] * (axes - 1) for x in (math.nan, math.inf, -math.inf)])
        for mode, padding in [(0, 0), (1, 0), (1, 1), (1, 2)]:
            yield call(
                m(1, 2, *[3] * axes, finite=True), lost[(None,) * axes], mode, padding, False
            )


@samples("aten.grid_sampler_2d", reaches="aten.grid_sampler_2d_backward")
def images(m):
    yield from warps(m, (m.b, m.d), (m.e, 8), (0, 1, 2))


@samples("aten.grid_sampler_3d", reaches="aten.grid_sampler_3d_backward")
def volumes(m):
    yield from warps(m, (m.b, m.d, 2), (m.e, 1, 8), (0, 1))


@samples("aten.grid_sampler_2d_backward")
def only_the_grid_gradient(m):
    yield call(
        m(2, 3, 4, 5),
        m(2, 3, 6, 7, finite=True),
        m(2, 4, 5, 2, finite=True),
        0,
        0,
        False,
        [False, True],
    )


@refused("aten.grid_sampler_2d")
def bad_images(m):
    yield "grid", call(m(2, 3, 4, 5), m(3, 6, 7, 2), 0, 0, False)
    yield "grid", call(m(2, 3, 4, 5), m(2, 6, 7, 3), 0, 0, False)
    yield "grid", call(m(2, 3, 4, 5), m(2, 6, 7, 2).double(), 0, 0, False)
    yield "input", call(m(2, 3, 0, 5), m(2, 6, 7, 2), 0, 0, False)


@refused("aten.grid_sampler_3d")
def bad_volumes(m):
    yield "grid", call(m(1, 1, 2, 2, 2), m(1, 1, 1, 1, 2), 0, 0, False)
