import itertools

import torch

from tests.ops.fbgemm.jagged_samples import offsets_of
from tests.sampling import call, samples

SUM, MEAN, NO_POOLING = range(3)


def bags(m, rows, dtype=torch.int64, lowest=0):
    """Indices and offsets, for features whose tables have these numbers of rows."""
    lengths = [m.lengths(m.b) for _ in rows]
    indices = [m.index(n, sum(each), low=lowest) for n, each in zip(rows, lengths, strict=True)]
    return m.ints(torch.cat(indices), dtype), offsets_of(m, itertools.chain(*lengths), dtype)


@samples("fbgemm.dense_embedding_codegen_lookup_function")
def dense_lookups(m):
    # The kernel would take bytes for quantised rows, and read past their end.
    dtype = m.dtype if m.dtype.is_floating_point else torch.float32
    rows, widths, tables = [m.d + 1, m.e + 1], [m.a + 1, m.c + 1], [0, 0, 1]
    size = rows[0] * widths[0]
    layout = (
        m(size + rows[1] * widths[1], dtype=dtype).contiguous(),
        m.ints([0, 0, size]),
        offsets_of(m, [widths[t] for t in tables], torch.int32),
        sum(widths[t] for t in tables),
        max(widths),
        m.ints([0, 0, rows[0], sum(rows)]),
        sum(rows).bit_length(),
    )
    indices, offsets = bags(m, [rows[t] for t in tables])
    weights = m(len(indices), dtype=torch.promote_types(dtype, torch.float32)).contiguous()
    yield call(*layout, indices, offsets, SUM, weights, None)
    yield call(*layout, indices.int(), offsets.int(), MEAN, None, None)
    yield call(*layout, indices, offsets, MEAN, weights, m.ints([1, 0, 1], torch.int32))
    yield call(*layout, indices, offsets, NO_POOLING, None, None, 1)
    yield call(*layout, m.ints([]), m.ints([0] * 7), MEAN, None, None)


def _packed(m, kind, rows, width, alignment):
    """The bytes of a table. `kind` counts from float32 through float16 and int8 to int2."""
    if kind < 2:
        data = m(rows, width, dtype=(torch.float32, torch.float16)[kind]).contiguous()
    else:
        scales = m(rows, 2, dtype=torch.float16, finite=True).contiguous().view(torch.uint8)
        codes = m.index(256, rows, width * (32 >> kind) // 8, dtype=torch.uint8)
        data = torch.cat([scales, codes], 1)
    data = data.flatten().view(torch.uint8).view(rows, -1)
    return torch.constant_pad_nd(data, (0, -data.shape[1] % alignment)).flatten()


def _quantised_lookup(m, kinds, widths, mode, output=0, alignment=1, weighted=False, lowest=0):
    rows = [m.d + 1 + i for i in range(len(kinds))]
    tables = [_packed(m, *each, alignment) for each in zip(kinds, rows, widths, strict=True)]
    widest = dict(zip(kinds, widths, strict=True))
    indices, offsets = bags(m, rows, torch.int32, lowest)
    return call(
        torch.cat(tables),
        m.ints([], torch.uint8),
        m.ints([3] * len(kinds), torch.int32),
        offsets_of(m, map(len, tables))[:-1],
        m.ints(kinds, torch.uint8),
        offsets_of(m, widths, torch.int32),
        sum(widths),
        *(widest.get(kind, 0) for kind in (4, 3, 2, 1, 0)),
        indices,
        offsets,
        mode,
        # The kernel weights the scale and the bias apart, so infinity gives NaN by chance.
        m(len(indices), dtype=torch.float32, finite=True).contiguous() if weighted else None,
        output,
        None,
        None,
        alignment,
    )


@samples("fbgemm.int_nbit_split_embedding_codegen_lookup_function")
def quantised_lookups(m):
    yield _quantised_lookup(m, [0, 1, 2, 3, 4], [4, 8, 12, 8, 16], SUM, weighted=True)
    yield _quantised_lookup(m, [2, 3], [4, 8], MEAN, output=1, alignment=16, lowest=-1)
    yield _quantised_lookup(m, [1, 4, 0], [8, 8, 8], NO_POOLING, output=5, lowest=-1)
    yield _quantised_lookup(m, [3], [8], MEAN, weighted=True)
