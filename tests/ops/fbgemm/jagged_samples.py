import itertools

import torch

from metas.checks import INTEGERS
from tests.sampling import call, declines, refused, samples

STRIP = "fbgemm.jagged_to_padded_dense_backward"


def offsets_of(m, lengths, dtype=torch.int64):
    return m.ints([0, *itertools.accumulate(lengths)], dtype)


def raggeds(m, deepest=1):
    """Offsets, the number of values, and the shape of a padded form."""
    lengths = m.lengths(m.b)
    yield [offsets_of(m, lengths)], sum(lengths), (m.b, 6)
    yield [offsets_of(m, [*lengths, 4], torch.int32)], sum(lengths) + 4, (m.b + 1, 2)
    yield [offsets_of(m, [0, 0])], 0, (2, 3)
    yield [offsets_of(m, [])], 0, (0, 3)
    if deepest > 1:
        inner = m.lengths(sum(lengths))
        yield [offsets_of(m, lengths), offsets_of(m, inner)], sum(inner), (m.b, 2, 3)


@samples("fbgemm.jagged_to_padded_dense", "fbgemm.jagged_to_padded_dense_forward", reaches=STRIP)
def paddings(m):
    for offsets, rows, padded in raggeds(m, 2):
        yield call(m(rows, m.d + 1), offsets, list(padded[1:]), 3.0)
        yield call(m(rows + 2), offsets, list(padded[1:]))


@samples("aten._jagged_to_padded_dense_forward")
def aten_paddings(m):
    for offsets, rows, padded in itertools.islice(raggeds(m), 3):
        if padded[0]:
            yield call(m(rows, m.d, 2), offsets, [padded[1]], 3.0)
            yield call(m(rows), offsets, [padded[1]])


@samples("aten._padded_dense_to_jagged_forward")
def aten_strippings(m):
    lengths = m.lengths(m.b + 1)
    yield call(m(m.b + 1, 9, m.d), [offsets_of(m, lengths)])
    yield call(m(m.b + 1, 9), [offsets_of(m, lengths)], sum(lengths))


@samples("fbgemm.jagged_1d_to_dense")
def flat_paddings(m):
    for (offsets,), rows, padded in raggeds(m):
        yield call(m(rows), offsets, padded[1], 1)


@samples("fbgemm.jagged_2d_to_dense")
def matrix_paddings(m):
    for (offsets,), rows, padded in raggeds(m):
        yield call(m(rows, m.d + 1), offsets, padded[1])


def stacked(m, *width):
    lengths = [m.lengths(m.b), m.lengths(m.b)]
    ends = [0, *itertools.accumulate(map(sum, lengths))]
    yield call(m(ends[-1], *width), m.ints(lengths).contiguous(), ends, [2, 9], 1)


samples("fbgemm.stacked_jagged_1d_to_dense")(stacked)
samples("fbgemm.stacked_jagged_2d_to_dense")(lambda m: stacked(m, m.d + 1))


@samples("fbgemm.dense_to_jagged", "fbgemm.dense_to_jagged_forward")
def strippings(m):
    for offsets, rows, padded in raggeds(m, 2):
        yield call(m(*padded, m.d + 1), offsets)
        yield call(m(*padded, m.d + 1), offsets, rows)


@samples("fbgemm.jagged_dense_elementwise_add", "fbgemm.jagged_dense_elementwise_add_jagged_output")
@samples("fbgemm.jagged_dense_elementwise_mul_forward")
@samples(
    "fbgemm.jagged_dense_elementwise_mul", reaches="fbgemm.jagged_dense_elementwise_mul_backward"
)
def operands(m):
    for offsets, rows, padded in raggeds(m, 2):
        offsets = [level.contiguous() for level in offsets]
        yield call(m(rows, m.d + 1), offsets, m(*padded, m.d + 1))


@samples(
    "fbgemm.jagged_dense_dense_elementwise_add_jagged_output",
    "fbgemm.jagged_dense_dense_elementwise_add_jagged_output_forward",
)
def three_operands(m):
    for (x, offsets, y), _ in operands(m):
        yield call(x, offsets, y, m(*y.shape))


@samples("fbgemm.jagged_softmax_forward")
@samples("fbgemm.jagged_softmax", reaches="fbgemm.jagged_softmax_backward")
def scores(m):
    for (offsets,), rows, padded in raggeds(m):
        yield call(m(rows, m.d), offsets, padded[1])


def long_raggeds(m):
    yield from raggeds(m)
    yield [offsets_of(m, [40, 0, 16, 17, 1])], 74, (5, 35)


@samples("fbgemm.jagged_dense_bmm", "fbgemm.jagged_dense_bmm_forward")
def dense_products(m):
    for (offsets,), rows, (batch, limit) in long_raggeds(m):
        yield call(m(rows, m.d), offsets, m(batch, m.d, m.c), limit)


@samples("fbgemm.jagged_jagged_bmm", "fbgemm.jagged_jagged_bmm_forward")
def jagged_products(m):
    for (offsets,), rows, (_, limit) in long_raggeds(m):
        yield call(m(rows, m.d), m(rows, m.c), offsets, limit)


@samples("fbgemm.batched_dense_vec_jagged_2d_mul_forward")
@samples(
    "fbgemm.batched_dense_vec_jagged_2d_mul",
    reaches="fbgemm.batched_dense_vec_jagged_2d_mul_backward",
)
def vector_products(m):
    for (offsets,), rows, (batch, limit) in raggeds(m):
        yield call(m(2 * batch, limit), m(rows, 2 * (m.d + 1)), offsets)


@samples("fbgemm.pack_segments_v2")
@samples("fbgemm.pack_segments", reaches="fbgemm.pack_segments_backward")
def packings(m):
    lengths = [*m.lengths(m.b), 3]
    yield call(m(sum(lengths), m.d + 1, 3), m.ints(lengths), 9)
    yield call(m(sum(lengths)), m.ints(lengths, torch.int32), 2)


@samples("fbgemm.pack_segments_v2")
def masked_packings(m):
    yield call(m(5, m.d + 1), m.ints([2, 0, 3]), 4, m.dtype.is_floating_point, True)


@refused(
    "fbgemm.jagged_dense_elementwise_mul_forward",
    "fbgemm.jagged_dense_elementwise_add_jagged_output",
)
def bad_operands(m):
    offsets = [m.ints([0, 2, 2, 5])]
    yield "batch size", call(m(5, 3), offsets, m(2, 4, 3))
    yield "y", call(m(5, 3), offsets, m(3, 4, 2))
    yield "y", call(m(5, 3), offsets, m(3, 4, 2, 3))
    yield "offsets", call(m(6, 3), offsets, m(3, 4, 3))


@refused("fbgemm.jagged_dense_bmm_forward")
def bad_products(m):
    yield "y", call(m(5, 3), m.ints([0, 2, 5]), m(2, 3, 4).double(), 4)


@samples("fbgemm.pack_segments_backward")
def unpackings(m):
    yield call(m(3, 4, m.d + 1), m.ints([2, 0, 3]), 5, 4)


# These kernels take such dtypes only where there are no values.
for name in (
    "batched_dense_vec_jagged_2d_mul",
    "jagged_dense_bmm",
    "jagged_jagged_bmm",
    "jagged_softmax",
):
    declines(
        "no decomposition for",
        f"fbgemm.{name}_forward",
        f"fbgemm.{name}_backward",
        dtypes=[torch.complex64, torch.bool, *INTEGERS],
    )
