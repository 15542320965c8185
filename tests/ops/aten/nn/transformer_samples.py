import math

import torch

from tests.sampling import call, refused, samples

WIDTH, HEADS = 12, 2


def hiding(m, *shape):
    return m(*shape, dtype=torch.float32, finite=True) > 1


def masks(m, batch, length):
    """Each with its type. The last two have a row that is all hidden."""
    yield hiding(m, length, length).triu(1), 0
    yield m.lay_out(torch.where(hiding(m, batch, length), -math.inf, 0.0)), 1
    padding, full = hiding(m, batch, length), hiding(m, batch, HEADS, length, length)
    padding[:1], full[:, :1, :1] = True, True
    yield padding, 1
    yield full, 2


@samples("aten._masked_softmax", reaches="aten._masked_softmax_backward")
def scores(m):
    a, b, c = m.a + 1, m.b + 1, m.c + 1  # the kernel crashes on empty scores
    yield call(m(a, b, c), hiding(m, a, b, c), 1)
    for mask, kind in masks(m, a, b):
        yield call(m(a, HEADS, b, b), mask.bool(), None, kind)
    yield call(m(a, HEADS, b, b), hiding(m, a, b), 2, 1)


@samples("aten._transform_bias_rescale_qkv")
def projected(m):
    yield call(m(m.a + 1, m.b, 3 * WIDTH), m(3 * WIDTH), HEADS)
    yield call(m(1, 2, 3 * (m.c + 1)), m(3 * (m.c + 1)), 1)


def affine(m, outputs, inputs):
    return m(outputs, inputs, low=-0.4, high=0.4, finite=True), m(outputs, finite=True)


def attention(m, outputs=WIDTH):
    return WIDTH, HEADS, *affine(m, 3 * WIDTH, WIDTH), *affine(m, outputs, WIDTH)


@samples("aten._native_multi_head_attention")
def attentions(m):
    inputs = [m(m.a, m.b, WIDTH, finite=True) for _ in "qkv"]
    for i, (mask, kind) in enumerate(masks(m, m.a, m.b)):
        yield call(*inputs, *attention(m), mask, True, i % 2 == 0, kind)
    yield call(*inputs, *attention(m, 7), None, False)


def layer(m, use_gelu, norm_first):
    norms = (m(WIDTH, finite=True) for _ in range(4))
    perceptron = (*affine(m, m.d + 1, WIDTH), *affine(m, WIDTH, m.d + 1))
    return *attention(m), use_gelu, norm_first, 1e-3, *norms, *perceptron


@samples("aten._transformer_encoder_layer_fwd")
def layers(m):
    for i, masking in enumerate([*masks(m, m.a, m.b), ()]):
        yield call(m(m.a, m.b, WIDTH, finite=True), *layer(m, i % 2 == 0, i in (1, 2)), *masking)


@refused("aten._native_multi_head_attention")
def bad_attentions(m):
    x = m(2, 3, WIDTH)
    yield "heads", call(x, x, x, WIDTH, 5, *attention(m)[2:])
    yield "mask_type", call(x, x, x, *attention(m), hiding(m, 3, 3))
    yield "mask", call(x, x, x, *attention(m), hiding(m, 3, 3), True, True, 1)
    yield "key", call(x, m(2, 4, WIDTH), m(2, 4, WIDTH), *attention(m))
