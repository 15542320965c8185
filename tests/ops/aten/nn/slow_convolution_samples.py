import dataclasses
import functools

import torch

from metas.checks import HALVES
from tests.sampling import call, refused, samples

KERNEL, STRIDE, PADDING, DILATION = [3, 2, 2], [2, 3, 1], [1, 0, 1], [2, 1, 2]


def operands(m, axes, channels=(6, 4)):
    image = m(m.a + 1, 4, *[m.d + 6, m.b + 3, m.c + 2][:axes], finite=True)
    return image, m(*channels, *KERNEL[:axes], finite=True), KERNEL[:axes], m(6, finite=True)


def first(axes, *lists):
    return [each[:axes] for each in lists]


def plain(m, axes):
    yield call(*operands(m, axes), *first(axes, STRIDE, PADDING))
    grouped = (6, 4) if axes == 2 else (6, 2)
    yield call(*operands(m, axes, grouped)[:3], None, [1] * axes, [0] * axes)


def dilated(m, axes):
    yield call(*operands(m, axes), *first(axes, STRIDE, PADDING, DILATION))
    image, weight, kernel, _ = operands(m, axes)
    yield call(image[0], weight.contiguous(), kernel)  # or the kernel wants a batch


def transposed(m, axes):
    yield call(*operands(m, axes, (4, 6)), *first(axes, STRIDE, PADDING, [1, 2, 1], DILATION))
    image, weight, kernel, _ = operands(m, axes, (4, 6))
    yield call(image[0] if axes == 3 else image, weight, kernel)


for name, function, axes in [
    ("slow_conv3d_forward", plain, 3),
    ("slow_conv_dilated2d", dilated, 2),
    ("slow_conv_dilated3d", dilated, 3),
    ("slow_conv_transpose2d", transposed, 2),
    ("slow_conv_transpose3d", transposed, 3),
]:
    samples(f"aten.{name}")(functools.partial(function, axes=axes))

samples("aten._slow_conv2d_forward", reaches="aten._slow_conv2d_backward.output_mask")(
    functools.partial(plain, axes=2)
)


@samples("aten.mkldnn_convolution")
def with_groups(m):
    if m.dtype in HALVES:  # whether oneDNN takes these depends on the processor
        m = dataclasses.replace(m, dtype=torch.float32)
    for axes in (2, 3):
        image, weight, _, bias = operands(m, axes, (6, 2))
        yield call(image, weight, bias, *first(axes, PADDING, STRIDE, DILATION), 2)


@samples("aten._convolution.default")
def with_hints(m):
    for is_transposed, channels in [(False, (6, 2)), (True, (4, 3))]:
        image, weight, _, bias = operands(m, 2, channels)
        options = (*first(2, STRIDE, PADDING, DILATION), is_transposed, [int(is_transposed)] * 2, 2)
        yield call(image, weight, bias, *options, False, False, True, True)


@samples("aten.conv_tbc")
def sequences(m):
    for taps, pad in [(3, 1), (2, 0), (2, 3)]:
        shapes = [(m.d + 3, m.a, m.c), (taps, m.c, m.b), (m.b,)]
        yield call(*(m(*shape, finite=True) for shape in shapes), pad)


@refused("aten.conv_tbc")
def too_short(m):
    yield "taps", call(m(2, 1, 3), m(5, 3, 2), m(2))
