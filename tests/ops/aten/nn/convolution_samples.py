from metas.checks import COMPLEXES, INTEGERS
from tests.sampling import call, declines, opinfo, refused, samples

opinfo("nn.functional.conv2d nn.functional.conv_transpose1d", "aten.convolution_backward")
declines("no decomposition for", "aten.convolution.default", dtypes=[*INTEGERS, *COMPLEXES])


@samples("aten.convolution", reaches="aten.convolution_backward")
def convolutions(m):
    for axes, transposed, groups in [(2, False, 2), (2, True, 2), (1, False, 1), (3, True, 1)]:
        image = m(m.a, 4, *[m.d + 6, m.b + 3, m.c + 2][:axes], finite=True)
        channels = (4, 6 // groups) if transposed else (6, 4 // groups)
        weight = m(*channels, *[3, 2, 2][:axes], finite=True)
        stride, padding, dilation = ([2, 3, 1][:axes], [1, 0, 1][:axes], [2, 1, 2][:axes])
        options = (stride, padding, dilation, transposed, [int(transposed)] * axes, groups)
        yield call(image, weight, m(6, finite=True), *options)
    weight = m(3, 1, 1, 2, finite=True)
    yield call(m(2, 3, 4, 5, finite=True), weight, None, [1], [2], [1], False, [0], 3)


@refused("aten.convolution_backward")
def wrong_length(m):
    options = (None, [1], [0], [1], False, [0], 1, [True, True, False])
    yield "grad_output", call(m(2, 3, 2), m(2, 4, 6), m(3, 4, 3), *options)
