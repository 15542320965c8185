import itertools

import torch

from tests.ops.fbgemm.jagged_samples import offsets_of
from tests.sampling import call, refused, samples

SELECT = "fbgemm.jagged_index_select_2d_forward"
ADD = "fbgemm.jagged_index_add_2d_forward"


@samples("fbgemm.jagged_index_select", reaches=(f"{SELECT}_v2", f"{ADD}_v2"))
def selections(m):
    lengths, indices = m.lengths(m.b + 1), m.index(m.b + 1, m.d + 1)
    total = sum(lengths[i] for i in indices)
    yield call(m(sum(lengths), m.c), m.ints(lengths), indices)
    yield call(m(sum(lengths), m.c), m.ints(lengths, torch.int32), indices.int(), total)
    yield call(m(2, m.c), m.ints([2, 0]), m.ints([1, 1]))


@samples(SELECT)
def counted_selections(m):
    yield call(m(7, m.c), m.ints([2, 2, 0]), m.ints([2, 2, 6, 7]), m.ints([4, 8, 10]), 10)


@samples(ADD)
def counted_additions(m):
    yield call(m(10, m.c), m.ints([2, 2, 0]), m.ints([4, 8, 10]), m.ints([2, 2, 6, 7]), 10, 7)


@samples("fbgemm.jagged_slice", reaches="fbgemm.jagged_slice_forward")
def slices(m):
    lengths = m.lengths(m.b + 1)
    for limit in (2, 9):
        yield call(m(sum(lengths)), m.ints(lengths), m.ints([n // 2 for n in lengths]), limit)


@samples("fbgemm.jagged_1d_to_truncated_values")
def truncations(m):
    lengths = m.lengths(m.b)
    yield call(m(sum(lengths)), m.ints(lengths), 2)
    yield call(m(sum(lengths)), m.ints(lengths, torch.int32), 9)


@samples("fbgemm.masked_select_jagged_1d")
def maskings(m):
    lengths = m.lengths(m.b)
    yield call(m(sum(lengths)), m.ints(lengths), m(sum(lengths), dtype=torch.bool))
    yield call(m(3), m.ints([1, 2], torch.int32), m.ints([0, 0, 0], torch.bool), True)


@samples("fbgemm.keyed_jagged_index_select_dim1")
def keyed_selections(m):
    batch = m.b + 1
    lengths = m.lengths(2 * batch)
    keyed = (m(sum(lengths)), m.ints(lengths), offsets_of(m, lengths))
    yield call(*keyed, m.index(batch, m.d), batch)
    yield call(
        *keyed, m.ints(range(batch)[::-1], torch.int32), batch, m(sum(lengths)), sum(lengths)
    )


@samples("fbgemm.permute_1D_sparse_data")
def row_permutations(m):
    lengths = m.lengths(m.b + 1)
    total, reverse = sum(lengths), m.ints(range(m.b + 1)[::-1], torch.int32)
    yield call(m.index(m.b + 1, m.d + 1, dtype=torch.int32), m.ints(lengths), m(total))
    yield call(reverse, m.ints(lengths, torch.int32), m.index(9, total), m(total), total)


@samples("fbgemm.permute_2D_sparse_data")
def key_permutations(m):
    lengths = [m.lengths(m.b + 1) for _ in range(3)]
    total = sum(map(sum, lengths))
    yield call(m.ints([2, 2, 0, 1], torch.int32), m.ints(lengths), m(total))
    order = m.ints([1, 2, 0], torch.int32)
    yield call(order, m.ints(lengths, torch.int32), m.index(9, total), m(total), total)


@samples("fbgemm.permute_2D_sparse_data_input1D")
def key_permutations_with_flat_lengths(m):
    for (order, lengths, values, *rest), _ in key_permutations(m):
        yield call(order, lengths.flatten(), values, lengths.shape[1], *rest)


@samples("fbgemm.asynchronous_inclusive_cumsum", "fbgemm.asynchronous_exclusive_cumsum")
@samples("fbgemm.asynchronous_complete_cumsum")
def lengths_to_sum(m):
    yield call(m.index(9, m.b))
    yield call(m.index(9, m.a, m.b, dtype=torch.int32))
    yield call(m.ints([]))


@samples("fbgemm.expand_into_jagged_permute")
def run_permutations(m):
    lengths = m.lengths(m.b + 1)
    for dtype in (torch.int64, torch.int32):
        offsets = (offsets_of(m, runs, dtype) for runs in (lengths, lengths[::-1]))
        yield call(m.ints(range(m.b + 1)[::-1], dtype), *offsets, sum(lengths))


@samples("fbgemm.offsets_range")
def ranges_from_offsets(m):
    lengths = m.lengths(m.b + 1)
    for dtype in (torch.int64, torch.int32):
        yield call(offsets_of(m, lengths[:-1], dtype), sum(lengths))


@samples("fbgemm.lengths_range")
def ranges_from_lengths(m):
    lengths = m.lengths(m.b + 1)
    yield call(m.ints(lengths))
    yield call(m.ints(lengths, torch.int32), [sum(lengths), 1])


@samples("fbgemm.segment_sum_csr")
def sums(m):
    lengths = m.lengths(m.b)
    yield call(2, offsets_of(m, lengths, torch.int32), m(2 * sum(lengths)))
    yield call(1, offsets_of(m, lengths) + 1, m(sum(lengths) + 2))


@samples("fbgemm.invert_permute")
def permutations(m):
    for dtype in (torch.int64, torch.int32):
        yield call(m.ints(torch.randperm(m.d, generator=m.random), dtype))


@samples("fbgemm.permute_pooled_embs", "fbgemm.permute_pooled_embs_auto_grad")
def pooled(m):
    widths, order, inverse = [2, 4, 3], [2, 0, 1], [1, 2, 0]
    ends = [0, *itertools.accumulate(widths[i] for i in order)]
    yield call(m(m.b + 1, 9), offsets_of(m, widths), m.ints(order), m.ints(ends), m.ints(inverse))


@refused("fbgemm.jagged_slice")
def bad_slices(m):
    yield "start", call(m(5), m.ints([2, 3]), m.ints([3, 0]), 2)
    yield "values", call(m(5, 2), m.ints([2, 3]), m.ints([0, 0]), 2)


@refused("fbgemm.permute_2D_sparse_data")
def bad_permutations(m):
    yield "permute", call(m.ints([1, 0]), m.ints([[1], [2]]), m(3))
    yield "lengths", call(m.ints([1, 0], torch.int32), m.ints([1, 2]), m(3))


@samples("fbgemm.jagged_slice_forward")
def copied_slices(m):
    per_row = map(m.ints, ([2, 0, 3], [1, 0, 1], [3, 1, 4], [1, 0, 2]))
    yield call(m(5), *per_row, 8, 2, True)
