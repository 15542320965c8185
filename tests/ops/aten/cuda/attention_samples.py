"""Finite and without dropout: the kernels' masks, and how far a NaN spreads, depend on their tiles.

test_attention.py has both.
"""

import itertools

import torch

from tests.sampling import call, refused, samples


def heads_first(m, queries=None, keys=None, heads=(4, 4), width=None):
    """As a model makes them: with the heads inside."""
    lengths = (queries or max(m.b, 1), *[keys or max(m.d, 1)] * 2)
    sizes = zip(lengths, (*heads, heads[1]), (8, 8, width or 8), strict=True)
    return [m(max(m.a, 1), *size, low=-1, high=1, finite=True).transpose(1, 2) for size in sizes]


def heads_inside(m, **sizes):
    return [t.transpose(1, 2) for t in heads_first(m, **sizes)]


def starts(m, lengths):
    return m.ints([0, *itertools.accumulate(lengths)], torch.int32)


def packed(m, queries=(3, 0, 5, 1), keys=(4, 2, 5, 3), heads=(4, 4)):
    """The three tensors, where their sequences start, and the longest lengths."""
    totals = (sum(queries), sum(keys), sum(keys))
    tensors = [
        m(*size, 8, low=-1, high=1, finite=True)
        for size in zip(totals, (*heads, heads[1]), strict=True)
    ]
    return *tensors, starts(m, queries), starts(m, keys), max(queries), max(keys)


def bias_for(m, query, key):
    return m(*query.shape[:3], key.shape[2], finite=True)


@samples(
    "aten._scaled_dot_product_flash_attention.default",
    reaches="aten._scaled_dot_product_flash_attention_backward",
)
def flash(m):
    yield call(*heads_first(m))
    yield call(*heads_first(m, heads=(4, 2)), 0.0, True, scale=0.7)
    yield call(*heads_first(m, queries=6, keys=3), 0.0, True)


@samples("aten._flash_attention_forward.default", reaches="aten._flash_attention_backward")
def flash_within(m):
    dense = (*heads_inside(m), None, None, max(m.b, 1), max(m.d, 1))
    yield call(*dense, 0.0, False, False)
    yield call(*dense, 0.0, False, False, window_size_left=1, window_size_right=2)
    yield call(*packed(m, heads=(4, 1)), 0.0, True, False, window_size_left=2, window_size_right=0)
    yield call(*packed(m, keys=(0, 2, 3, 3)), 0.0, True, False)


@samples(
    "aten._scaled_dot_product_efficient_attention",
    reaches="aten._scaled_dot_product_efficient_attention_backward",
)
def efficient(m):
    query, key, value = heads_first(m, width=16)
    yield call(query, key, value, bias_for(m, query, key), True)
    yield call(*heads_first(m, queries=33), None, True, 0.0, True, scale=0.7)


@samples("aten._efficient_attention_forward", reaches="aten._efficient_attention_backward")
def efficient_within(m):
    bias = bias_for(m, *heads_first(m)[:2])
    yield call(*heads_inside(m), bias, None, None, None, None, 0.0, 0, True)
    yield call(*heads_inside(m), None, None, None, None, None, 0.0, 2, True)
    *tensors, query_starts, key_starts, queries, keys = packed(m)
    tensors = [t[None] for t in tensors]
    yield call(*tensors, None, query_starts, key_starts, queries, keys, 0.0, 1, True)


@samples(
    "aten._scaled_dot_product_cudnn_attention",
    reaches="aten._scaled_dot_product_cudnn_attention_backward",
)
def cudnn(m):
    query, key, value = heads_first(m, heads=(4, 2))
    yield call(query, key, value, bias_for(m, query, key)[:1, :1], True)
    yield call(*heads_first(m, width=16), None, True, 0.0, True, scale=0.7)


@samples("aten._cudnn_attention_forward", reaches="aten._cudnn_attention_backward")
def cudnn_within(m):
    query, key, value = heads_first(m)
    lengths = (None, None, query.shape[2], key.shape[2])
    yield call(query, key, value, bias_for(m, query, key), *lengths, True)
    *tensors, query_starts, key_starts, queries, keys = packed(m)
    yield call(*tensors, None, query_starts, key_starts, queries, keys, True, 0.0, True)


@refused("aten._scaled_dot_product_flash_attention.default")
def misfits(m):
    yield "divide", call(*heads_first(m, heads=(4, 3)))
