"""`torch.compile(backend="decomps")`, as a user calls it."""

import functools
import os

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.cpu_vec_isa import pick_vec_isa
from torch._inductor.utils import run_and_get_code

from decomps.inductor.tuning.workloads import fbgemm, leaf, ragged
from tests.helpers import assert_same_step, run_python
from tests.inductor.helpers import assert_same_steps

slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def pooled(x, lengths):
    return torch.segment_reduce(x.sin(), "sum", lengths=lengths, unsafe=True)


def segments(dtype=torch.float32):
    return torch.randn(4000, 64, dtype=dtype), torch.full((400,), 10)


@pytest.mark.slow
def test_it_is_found_without_an_import_and_reports_bad_input():
    """In a process of its own: a check that fails in a parallel loop would end it."""
    code = """
        import sys, pytest, torch
        import torch.nn.functional as F

        def step(weight, ids, lengths):
            rows = F.embedding(ids, weight)
            return torch.segment_reduce(rows, "mean", lengths=lengths).sum()

        torch.set_num_threads(2)
        torch.manual_seed(0)
        assert "decomps" not in sys.modules
        run = torch.compile(step, backend="decomps", fullgraph=True)
        weight = torch.randn(500, 64, requires_grad=True)
        ids, lengths = torch.randint(500, (4000,)), torch.full((400,), 10)
        got, want = (torch.autograd.grad(f(weight, ids, lengths), weight) for f in (run, step))
        torch.testing.assert_close(got, want)
        for bad in [(ids + 1, lengths), (ids - 1, lengths), (ids, lengths + 1), (ids, -lengths)]:
            with pytest.raises((RuntimeError, IndexError), match="index|indices|lengths"):
                run(weight, *bad)

        def messages(weight, ids, lengths):
            return torch.segment_reduce(weight[ids].relu(), "sum", lengths=lengths)

        def gathered(weight, ids, lengths):
            rows = weight.gather(0, ids[:, None].expand(-1, 64))
            return torch.segment_reduce(rows, "sum", lengths=lengths)

        def sums(weight, ids, lengths):
            return weight.index_put((ids,), torch.ones(()), accumulate=True)

        for function in (messages, gathered, sums):
            run = torch.compile(function, backend="decomps", fullgraph=True)
            for bad in (ids + 1, ids - 501, ids + 10**12):
                with pytest.raises((RuntimeError, IndexError), match="index"):
                    run(weight, bad, lengths)
            torch.testing.assert_close(run(weight, ids, lengths), function(weight, ids, lengths))
    """
    run_python(code, env={**os.environ, "CI": "true"})


@pytest.mark.parametrize(
    ("dtype", "settings", "calls_kernel"),
    [
        (torch.float32, {"mode": "max-autotune-no-cudagraphs"}, False),
        slow(
            torch.float32, {"options": {"keep": ["segment_reduce"], "epilogue_fusion": False}}, True
        ),
        slow(torch.float64, {}, True),
        slow(torch.float64, {"options": {"lower": "segment_reduce", "mode": "default"}}, False),
    ],
)
def test_inference_with_options(dtype, settings, calls_kernel):
    inputs = segments(dtype)
    result, (code,) = run_and_get_code(
        torch.compile(pooled, backend="decomps", **settings), *inputs
    )
    torch.testing.assert_close(result, pooled(*inputs))
    assert ("= torch.ops.aten.segment_reduce" in code) == calls_kernel


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mode": "fastest"}, "fastest"),
        ({"options": {"epilog_fusion": True}}, "epilog_fusion"),
        ({"options": {"keep": ["rellu"]}}, "did you mean aten.relu"),
        ({"options": {"keep": "gelu", "lower": "gelu"}}, "gelu"),
    ],
)
def test_bad_options_are_named(settings, message):
    with pytest.raises(Exception, match=message):
        torch.compile(pooled, backend="decomps", **settings)(*segments())


@pytest.mark.slow
@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_jagged_size_from_data_breaks_no_graph(fullgraph):
    def step(dense, offsets):
        values = fbgemm.dense_to_jagged(dense.sin(), [offsets])[0]
        return fbgemm.jagged_to_padded_dense(values.cos(), [offsets], [96])

    torch._dynamo.utils.counters.clear()
    run = torch.compile(step, backend="decomps", fullgraph=fullgraph)
    for _ in range(2):
        lengths, offsets, _ = ragged(600)
        assert_same_step(run, step, [leaf(len(lengths), 96, 5), offsets])
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1
    assert not torch._dynamo.utils.counters["graph_break"]


@pytest.mark.slow
def test_ctc_with_joined_targets_breaks_no_graph():
    def step(logits, *rest):
        return F.ctc_loss(logits.log_softmax(-1), *rest, reduction="none", zero_infinity=True)

    torch._dynamo.utils.counters.clear()
    lengths = torch.tensor([20, 9, 3]), torch.tensor([4, 0, 5])
    inputs = [leaf(20, 3, 6), torch.randint(1, 6, (9,)), *lengths]
    assert_same_step(torch.compile(step, backend="decomps"), step, inputs, rtol=1e-4, atol=1e-4)
    assert not torch._dynamo.utils.counters["graph_break"]


@pytest.mark.slow
def test_the_gradient_of_an_average_that_overhangs():
    def step(counts_padding, x):
        options = {"ceil_mode": True, "count_include_pad": counts_padding}
        pools = (
            F.avg_pool1d(x[0], 3, 2, **options),
            F.avg_pool2d(x, 3, 2, 1, **options),
            F.avg_pool3d(x, 3, 2, **options),
        )
        return torch.cat([pool.flatten() for pool in pools])

    steps = [functools.partial(step, counts_padding) for counts_padding in (True, False)]
    assert_same_steps(steps, [[leaf(2, 4, 6, 8)] for _ in steps])


@pytest.mark.slow
def test_autocast_gets_fused_loops_with_vectors():
    def step(x, weight, lengths):
        with torch.autocast("cpu"):
            return pooled(F.linear(x, weight), lengths)

    x, lengths = segments()
    inputs = (x, torch.eye(64), lengths)
    result, (code,) = run_and_get_code(torch.compile(step, backend="decomps"), *inputs)
    want = pooled(x.bfloat16().float(), lengths)
    torch.testing.assert_close(result, want.bfloat16(), rtol=2e-2, atol=2e-2)
    assert "= torch.ops.aten.segment_reduce" not in code
    assert "at::vec::Vectorized<at::BFloat16>::loadu" in code or not pick_vec_isa()
