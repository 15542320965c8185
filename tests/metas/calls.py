"""Samples for the metas of ops that have no entry."""

import torch

from metas import schemas
from tests.sampling import Maker, call

m = Maker()
image, scale = m(2, 4, 5, 6), m(4, low=0.5)
zeros = m.ints([0] * 4, torch.int32)
channels_last = image.contiguous(memory_format=torch.channels_last)
WITHOUT_ENTRIES = {
    "mm.default": [call(m(2, 3).half(), m(3, 2)), call(m(2, 3), m(3, 2))],
    "convolution": [
        call(m(1, 2, 4), m(2, 2, 3), None, [2], [0], [1], True, [n], 1) for n in (2, 1)
    ],
    "index_put": [call(m(3, 2), [m.ints([0, 1])], m(*shape)) for shape in [(5, 2), (1, 1, 2)]],
    "channel_shuffle": [call(channels_last, 2), call(image, 2)],
    "max_unpool2d": [call(channels_last, m.index(9, *image.shape), [10, 12])],
    "native_dropout_backward": [
        call(m(3, 2).T, m(3, 2).T > 0, 2.0),
        call(m(2, 3), m(3, 2).T > 0, 2.0),
    ],
    "native_batch_norm": [call(m(2, 5, 4).mT, scale, scale, None, None, True, 0.1, 1e-5)],
    "_native_batch_norm_legit.default": [call(image, scale, None, m(4), m(4), True, 0.1, 1e-5)],
    "_logcumsumexp": [call(m(3, 2).T, 1)],
    "glu_jvp": [call(m(2), scale, scale, 0)],
    "glu_backward_jvp": [call(scale, m(2), scale, m(2), scale, 0)],
    "_add_relu.Scalar": [call(channels_last, 1)],
    "_aminmax.default": [call(image)],
    "_aminmax.dim": [call(image, 1, True)],
    "_compute_linear_combination": [call(image, m(3, 2))],
    "batch_norm_update_stats": [call(image, None, None, 0.1)],
    "_pack_padded_sequence": [
        call(m(3, 2, 4), m.ints([3, 1]), False),
        call(m(2, 3), m.ints([3, 1]), True),
    ],
}


def declared_calls(op):
    names = (name for name in WITHOUT_ENTRIES if op in schemas.functional_overloads(name))
    return [each for name in names for each in WITHOUT_ENTRIES[name]]
