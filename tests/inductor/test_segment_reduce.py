"""Segment reductions, at the sizes where Inductor drops or merges loops."""

import functools
import itertools
import math
import re

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.utils import run_and_get_code

from decomps.inductor.codegen import loops
from decomps.inductor.tuning import timing
from decomps.inductor.tuning.workloads import leaf
from decomps.verify.reference import corrected
from tests.helpers import assert_same_step
from tests.inductor import helpers
from tests.inductor.helpers import assert_parts_agree, together, with_gradients

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("two_threads")]

LOWERED = [
    "segment_reduce",
    "_segment_reduce_backward",
    "_embedding_bag",
    "_embedding_bag_backward",
]


NARROWED = re.compile(r"for\(int64_t (x\d)=\S*bound\d.*; \1<\S*bound\d")
compiled = functools.partial(helpers.compiled, lower=LOWERED)


def every_reduction(x, offsets):
    options = [("sum", None), ("mean", 0.5), ("max", None), ("min", -0.3)]
    return torch.stack(
        [torch.segment_reduce(x, how, offsets=offsets, initial=start) for how, start in options]
    )


def test_segments_that_leave_rows_out():
    """What lies outside them is NaN, and must reach no result."""
    cases = {
        (9, 37): [2, 2, 3, 7],
        (9, 3, 16): [1, 8],
        (1, 40): [0, 0, 1, 1],
        (1,): [0, 1],
        (20_000,): [5, 19_000],
        (9000, 2): [0, 1, 8999],
    }
    inputs = []
    for shape, offsets in cases.items():
        x = torch.randn(shape, dtype=torch.float64 if shape[-1] == 2 else torch.float32)
        x[: offsets[0]] = x[offsets[-1] :] = math.nan
        inputs.append([x, torch.tensor(offsets, dtype=torch.int32)])
    step = together([every_reduction] * len(cases))
    torch.testing.assert_close(compiled(step)(inputs), step(inputs), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_fused_gather_is_checked_in_the_parallel_loop(dynamic):
    def step(x, rows, columns, lengths):
        return torch.segment_reduce(x[rows][:, columns].sin(), "sum", lengths=lengths)

    rows, columns = torch.randint(-50, 50, (4000,)), torch.randint(-70, 70, (40,)).int()
    rows[:2] = torch.tensor([-50, 49])
    x, lengths, run = torch.randn(50, 70), torch.full((400,), 10), compiled(step, dynamic=dynamic)
    result, (code,) = run_and_get_code(run, x, rows, columns, lengths)
    torch.testing.assert_close(result, step(x, rows, columns, lengths))
    assert (
        "#pragma omp for"
        in code[: NARROWED.search(code).start()].rpartition("#pragma omp parallel")[2]
    )
    for bad in [(rows + 1, columns), (rows - 1, columns), (rows, columns + 140)]:
        with pytest.raises(RuntimeError, match="index out of bounds"):
            run(x, *bad, lengths)


def test_bad_lengths_raise_in_training():
    def step(x, lengths):
        return torch.segment_reduce(x.sin(), "mean", lengths=lengths)

    run, lengths = compiled(step), torch.full((50,), 8)
    assert_same_step(run, step, [x := leaf(400, 64), lengths])
    lengths[:2] = torch.tensor([-1, 17])
    with pytest.raises(RuntimeError, match="must not be negative"):
        run(x, lengths)


def test_a_mask_and_a_transposed_tensor_are_fused_into_the_loop():
    def step(x, keep, lengths):
        return torch.segment_reduce(x.T.exp() * keep, "sum", lengths=lengths)

    run = compiled(step, dynamic=True)
    for width in [64, 5, 70]:
        lengths = torch.randint(9, (300,))
        rows = int(lengths.sum())
        assert_same_step(run, step, [leaf(width, rows), torch.rand(rows, width) < 0.7, lengths])


def test_offsets_that_the_graph_makes_narrow_the_loop_too():
    def step(x):
        return torch.segment_reduce(x, "sum", offsets=torch.arange(0, 4001, 4))

    x = torch.randn(4000, 24)
    result, (code,) = run_and_get_code(compiled(step), x)
    torch.testing.assert_close(result, step(x))
    assert NARROWED.search(code)
    assert "CascadeSumHelper" not in code


def test_a_loop_that_is_not_narrowed_is_still_right(monkeypatch):
    monkeypatch.setattr(loops.LoopNest, "_narrow_to_segment", lambda *_: None)
    inputs = [torch.randn(50, 19), torch.tensor([1, 4, 4, 47])]
    with torch.compiler.config.patch(force_disable_caches=True):
        result, (code,) = run_and_get_code(compiled(every_reduction), *inputs)
    torch.testing.assert_close(result, every_reduction(*inputs))
    assert not NARROWED.search(code)


@pytest.mark.parametrize("dynamic", [False, True])
def test_sorted_sums_add_in_eager_s_order(dynamic):
    def step(table, index, rows):
        return table.index_put((index,), rows, accumulate=True), table.index_add(
            0, index[0].abs(), rows[0]
        )

    table, index = torch.zeros(30, 2, 21), torch.randint(-29, 30, (3, 200), dtype=torch.int32)
    inputs = [table, index, torch.randn(3, 200, 2, 21)]
    results, (code,) = run_and_get_code(compiled(step, dynamic=dynamic), *inputs)
    assert NARROWED.search(code)
    torch.set_num_threads(1)  # with more, the kernel adds in any order
    assert all(map(torch.equal, results, step(*inputs)))


def test_a_sorted_sum_in_place_with_values_that_broadcast():
    def step(table, index, row):
        table.index_put_((index,), row, accumulate=True)
        table.index_put_((index,), table[index], accumulate=True)

    got, rest = torch.randn(40, 64), [torch.randint(40, (90,)), torch.randn(64)]
    want = got.clone()
    compiled(step)(got, *rest)
    step(want, *rest)
    torch.testing.assert_close(got, want)


def test_a_few_rows_are_added_to_a_large_table_without_visiting_it():
    def step(table, index, rows):
        table.index_put_((index,), rows, accumulate=True)

    inputs = [torch.zeros(5000, 64), torch.tensor([7, 7, 9]), torch.ones(3, 64)]
    _, (code,) = run_and_get_code(compiled(step), *inputs)
    assert inputs[0].sum(1).nonzero().flatten().tolist() == [7, 9]
    assert not NARROWED.search(code)


def test_wide_bags():
    def step(mode, padding_idx, include_last_offset, weight, indices, offsets):
        options = {"padding_idx": padding_idx, "include_last_offset": include_last_offset}
        bags = F.embedding_bag(
            indices, weight, offsets, mode=mode, scale_grad_by_freq=mode == "sum", **options
        )
        return bags.sin().sum()

    steps, inputs = [], []
    for mode, has_last in itertools.product(
        [("sum", None), ("mean", None), ("mean", 3)], [False, True]
    ):
        steps.append(functools.partial(step, *mode, has_last))
        offsets = torch.tensor([0, 0, 7, 7, 90, 100 if has_last else 95])
        inputs.append([leaf(12, 48), torch.randint(11, (100,)), offsets])
    with corrected():
        expected = with_gradients(together(steps), inputs)
    assert_parts_agree(with_gradients(compiled(together(steps)), inputs), expected, share=1e-5)


def test_one_row_in_bfloat16():
    def step(weight, indices):
        return F.embedding(indices, weight).float().square().sum()

    inputs = [leaf(3, 48).bfloat16().detach().requires_grad_(), torch.tensor([2])]
    run = torch.compile(step, backend="decomps", options={"lower": "embedding_dense_backward"})
    torch.testing.assert_close(timing.train(run, inputs), timing.train(step, inputs))


def test_rows_that_the_data_count():
    def step(x, keep, index):
        rows, halves = x[keep], torch.stack([keep.sum() * 0, keep.sum() // 2, keep.sum()])
        sums = torch.segment_reduce(rows, "sum", offsets=halves)
        return sums, x.new_zeros(7, 40).index_add(0, index[keep], rows)

    x, index = torch.randn(60, 40), torch.randint(7, (60,))
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        run = compiled(step)
        for count in [33, 1, 0]:
            inputs = [x, torch.arange(60) < count, index]
            torch.testing.assert_close(run(*inputs), step(*inputs))


def test_sorted_sums_of_bfloat16_are_rounded_once():
    def step(table, index, rows):
        return table.index_add(0, index, rows)

    index, rows = torch.randint(5, (3000,)), torch.rand(3000, 48).bfloat16()
    got = compiled(step)(torch.zeros(5, 48).bfloat16(), index, rows)
    want = step(torch.zeros(5, 48).double(), index, rows.double())
    torch.testing.assert_close(got.double(), want, rtol=2**-8, atol=0)


@pytest.mark.parametrize("width", [8, 64])
def test_a_large_table_of_bfloat16_gets_no_wide_copy(width):
    def step(weight, indices):
        return F.embedding(indices, weight).float().square().sum()

    weight = torch.randn(50_000, width, dtype=torch.bfloat16, requires_grad=True)
    inputs = [weight, torch.randperm(50_000)[:100]]
    run = torch.compile(step, backend="decomps", options={"lower": "embedding_dense_backward"})
    torch.testing.assert_close(timing.train(run, inputs), timing.train(step, inputs))
    places = 5 * 8 * len(weight)
    assert timing.peak_megabytes(run, inputs) < (1.1 * weight.nbytes + places) / 1e6


def test_scores_of_bfloat16_reach_their_softmax_unrounded():
    def step(x, offsets, query):
        scores = torch.ops.fbgemm.jagged_dense_bmm(x, offsets, query, 40)[0]
        return torch.ops.fbgemm.jagged_softmax(scores, offsets, 40)[0]

    x, query = torch.randn(800, 64).bfloat16(), torch.randn(20, 64, 16).bfloat16()
    offsets, options = torch.arange(0, 801, 40), {"lower": "fbgemm::jagged_softmax_forward"}
    got = torch.compile(step, backend="decomps", options=options)(x, offsets, query)
    want = step(x.float(), offsets, query.float())
    torch.testing.assert_close(got.float(), want, rtol=0, atol=2**-7)
