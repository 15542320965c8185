"""Calls between a padding and a `dense_to_jagged` give eager's answer, on the values alone."""

import copy

import pytest
import torch
import torch.nn.functional as F

from decomps.inductor.tuning.workloads import fbgemm, leaf
from decomps.inductor.unpadding.rewriting import skip_padded_rows
from tests.helpers import assert_same_step
from tests.inductor.helpers import assert_same_steps

LENGTH, WIDTH = 20, 12
LENGTHS = [0, 3, 1, 26, 0, 9, 2, 20, 0, 1, 4, 0, 0, 2]
BATCH = len(LENGTHS)


def heads(x):
    return x.view(x.shape[0], -1, 2, WIDTH // 2).transpose(1, 2)


def gated(q, k, v, bias, weight):
    return (F.silu(q @ k.mT) / LENGTH * torch.ones(LENGTH, LENGTH).tril()) @ v


def with_heads(q, k, v, bias, weight):
    scores = heads(q).matmul(heads(k).transpose(-1, -2)) + bias[:, None]
    return (scores.triu(-2).softmax(-1) @ heads(v)).permute(0, 2, 1, 3).flatten(2)


def by_einsum(q, k, v, bias, weight):
    q, k, v = (t.unflatten(2, (3, -1)) for t in (q, k, v))
    scores = torch.einsum("bnhd, bmhd -> bhnm", q, k).tanh().masked_fill(bias[0] > 1, 0)
    mixed = torch.einsum("bhnm,bmhd->bnhd", [F.dropout(scores.tril(), 0.5, False), v])
    return mixed.contiguous().reshape(q.shape[0], LENGTH, WIDTH)


def feed_forward(q, k, v, bias, weight):
    x = F.layer_norm(q + bias[0, :, :WIDTH], (WIDTH,), weight[0]) * bias[:, :1, :WIDTH]
    return torch.where(k > 0, F.gelu(F.linear(x, weight)) @ weight, -v) + bias[..., :WIDTH]


def onto_itself(q, k, v, bias, weight):
    return torch.bmm(torch.bmm(q, q.mT).log_softmax(2), q) + k * v


REWRITTEN = [gated, with_heads, by_einsum, feed_forward, onto_itself]


def across_positions(q, k, v, bias, weight):
    return ((q @ k.mT).softmax(1) @ v).cumsum(1) + F.layer_norm(q, (LENGTH, WIDTH))


def across_the_batch(q, k, v, bias, weight):
    shuffled = q.transpose(0, 1).reshape(q.shape) + k.softmax(0)
    return shuffled * v.view(-1, WIDTH, LENGTH).mT


def square_transposed(q, k, v, bias, weight):
    return ((q @ k.mT).mT + (k @ v.mT).tril().transpose(1, 2) + bias.mT) @ v


def in_place(q, k, v, bias, weight):
    view, rectified = k.mT, F.relu(v, True)
    early = q + k
    k.mul_(2)
    scores = q @ view
    scores += bias
    return scores @ v + early + rectified + view.mT


def without_gradients(q, k, v, bias, weight):
    with torch.no_grad():
        scale = (q * bias[..., :WIDTH]).exp()
    return (scale * k.detach() + v) * q


HAZARDS = [across_positions, across_the_batch, square_transposed, in_place, without_gradients]


def around(body, fill=(), extra=0):
    def step(x, offsets, bias, weight):
        parts = (t.contiguous() for t in x.chunk(3, 1))
        padded = [fbgemm.jagged_to_padded_dense(t, [offsets], [LENGTH], *fill) for t in parts]
        total = None if extra is None else x.shape[0] + extra
        return fbgemm.dense_to_jagged(body(*padded, bias, weight), [offsets], total)[0]

    return step


def inputs(lengths=LENGTHS):
    offsets = F.pad(torch.tensor(lengths).cumsum(0), (1, 0))
    x = (torch.randn(sum(lengths), 3 * WIDTH) / 2).requires_grad_()
    return [x, offsets, leaf(len(lengths), LENGTH, LENGTH), leaf(WIDTH, WIDTH)]


def is_rewritten(step, arguments, reserved=(), dynamic=False):
    calls = []

    def backend(module, _):
        skip_padded_rows(rewritten := copy.deepcopy(module), reserved)
        calls.extend(str(node.target) for node in rewritten.graph.nodes)
        return module

    torch.compile(step, backend=backend, fullgraph=True, dynamic=dynamic)(*arguments)
    return "fbgemm.dense_to_jagged" not in calls


def counting(function):
    """Each input is made to count, so that all have a gradient."""
    return lambda *args: function(*args) + 0 * (args[2].sum() + args[3].sum())


def assert_as_eager(step, arguments, run, **tolerances):
    tolerances = {"rtol": 1e-4, "atol": 1e-4, **tolerances}
    assert_same_step(counting(run), counting(step), arguments, **tolerances)


@pytest.mark.parametrize("body", REWRITTEN)
def test_what_is_rewritten(body):
    assert is_rewritten(around(body), inputs())


def test_an_op_that_the_user_keeps_stays():
    assert not is_rewritten(around(gated), inputs(), [fbgemm.dense_to_jagged_forward.default])


def test_products_stay_dense_where_little_is_padded():
    assert not is_rewritten(around(gated), inputs([LENGTH - 1] * 5))


def test_a_result_that_is_needed_padded_stays():
    def step(x, offsets, *_):
        dense = fbgemm.jagged_2d_to_dense(x, offsets, LENGTH).sin()
        return fbgemm.dense_to_jagged(dense, [offsets], x.shape[0])[0] + dense.mean()

    assert not is_rewritten(step, inputs())


def test_offsets_that_change_on_the_way_stop_it():
    def step(x, given, *_):
        offsets = given.clone()
        dense = fbgemm.jagged_2d_to_dense(x, offsets, LENGTH).sin()
        offsets[1] = 1
        return fbgemm.dense_to_jagged(dense, [offsets], x.shape[0])[0]

    assert not is_rewritten(step, inputs())


@pytest.mark.slow
@pytest.mark.parametrize("bodies", [REWRITTEN, HAZARDS], ids=["rewritten", "hazards"])
def test_results_and_gradients(bodies):
    steps = [counting(around(body, fill=[0.25])) for body in bodies]
    assert_same_steps(steps, [inputs() for _ in steps], rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "threads", "extra"), [(with_heads, 1, None), (by_einsum, 5, 0), (onto_itself, 2, 0)]
)
def test_symbolic_sizes_and_a_total_from_data(body, threads, extra, request):
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(threads)
    step = around(body, extra=extra)
    assert is_rewritten(step, inputs(), dynamic=True)
    run = torch.compile(step, backend="decomps", fullgraph=True, dynamic=True)
    for lengths in [LENGTHS, [20] * 3, [0, 0, 2], [8, 16, 17, 40, 1]]:
        assert_as_eager(step, inputs(lengths), run)


@pytest.mark.slow
def test_rows_that_are_cut_off_spoil_no_gradient():
    """Nothing is padded, so eager never divides by 0."""

    def step(x, offsets, bias, weight):
        dense = fbgemm.jagged_to_padded_dense(x[:, :WIDTH].contiguous(), [offsets], [LENGTH])
        result = (weight[0] / dense) / bias[..., :WIDTH].exp()
        return fbgemm.dense_to_jagged(result, [offsets], x.shape[0])[0]

    assert is_rewritten(step, inputs([20, 20, 20]), dynamic=True)
    run = torch.compile(step, backend="decomps", fullgraph=True, dynamic=True)
    for lengths in [[20, 20, 20], [25, 20, 21]]:
        x, *rest = inputs(lengths)
        x = (
            x.detach()
            .abs()
            .add(1)
            .index_fill(0, torch.tensor([20] if lengths[0] > 20 else []).long(), 0)
        )
        assert_as_eager(step, [x.requires_grad_(), *rest], run)


@pytest.mark.slow
def test_autocast_and_inference():
    def step(*arguments):
        with torch.autocast("cpu"):
            return around(with_heads)(*arguments)

    arguments = inputs()
    assert is_rewritten(step, arguments)
    run = torch.compile(step, backend="decomps", fullgraph=True)
    assert_as_eager(step, arguments, run, rtol=3e-2, atol=3e-2)
    with torch.inference_mode():
        arguments = inputs()
        torch.testing.assert_close(run(*arguments), step(*arguments), rtol=3e-2, atol=3e-2)


@pytest.mark.slow
def test_bad_offsets_raise():
    run = torch.compile(around(gated), backend="decomps", fullgraph=True)
    x, offsets, *rest = inputs()
    for bad in [offsets + 9, offsets - 9, offsets.flip(0)]:
        with pytest.raises(RuntimeError, match="offsets must"):
            run(x, bad, *rest)
