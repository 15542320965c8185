"""The stand-ins against torch's own layers, and what the samples leave out."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch._functorch.aot_autograd import aot_function, make_boxed_func
from torch.testing import assert_close

from tests.graphs import default_table
from tests.ops.aten.cuda.recurrent_samples import layers
from tests.ops.aten.cuda.test_attention import lowered, step
from tests.sampling import Maker

aten = torch.ops.aten


@pytest.mark.parametrize(
    ("fused", "plain", "gates"),
    [
        (aten._thnn_fused_lstm_cell, lambda x, h, c, *w: torch.lstm_cell(x, (h, c), *w)[0], 4),
        (aten._thnn_fused_gru_cell, lambda x, h, c, *w: torch.gru_cell(x, h, *w), 3),
    ],
    ids=["lstm", "gru"],
)
def test_a_fused_cell_is_torchs_cell(fused, plain, gates):
    m = Maker()
    tensors = [m(3, 5), m(3, 4), m(3, 4), m(4 * gates, 5), m(4 * gates, 4), *m(2, 4 * gates)]

    def by_gates(x, h, c, w_ih, w_hh, *biases):
        return fused(x @ w_ih.T, h @ w_hh.T, c if gates == 4 else h, *biases)[0]

    assert_close(step(by_gates, tensors), step(plain, tensors))


@pytest.mark.parametrize("run", [lambda f, *args: f(*args), lowered], ids=["stand-in", "entry"])
def test_two_ranks_normalise_as_one_batch(run):
    m = Maker()
    x, weight, bias, grad = m(7, 5, 4), m(5), m(5), m(7, 5, 4)

    def synchronised(mean, var):
        parts, grads, counts = x.split([2, 5]), grad.split([2, 5]), torch.tensor([8.0, 20.0])
        own = map(torch.stack, zip(*(aten.batch_norm_stats(p, 1e-5) for p in parts), strict=True))
        saved = aten.batch_norm_gather_stats_with_counts(x, *own, mean, var, 0.1, 1e-5, counts)
        pairs = [(g, p, *saved, weight) for g, p in zip(grads, parts, strict=True)]
        sums = [aten.batch_norm_backward_reduce(*each, True, True, True) for each in pairs]
        sums = [a + b for a, b in zip(*sums, strict=True)]
        output = [aten.batch_norm_elemt(p, weight, bias, *saved, 1e-5) for p in parts]
        by_x = [aten.batch_norm_backward_elemt(*each, *sums[:2], counts.int()) for each in pairs]
        return torch.cat(output), torch.cat(by_x), *sums[2:], mean, var

    running = torch.zeros(5), torch.ones(5)
    leaves = [t.clone().requires_grad_() for t in (x, weight, bias)]
    output = F.batch_norm(leaves[0], *running, *leaves[1:], training=True)
    want = output, *torch.autograd.grad(output, leaves, grad), *running
    assert_close(run(synchronised, torch.zeros(5), torch.ones(5)), want)


def gather(x, mean, var):
    own = (t[None] for t in aten.batch_norm_stats(x, 0.0))
    return aten.batch_norm_gather_stats(x, *own, mean, var, 0.25, 0.0, len(x))[0]


def update(x, mean, var):
    return aten.batch_norm_update_stats(x, mean, var, 0.25)[0]


@pytest.mark.parametrize("function", [gather, update])
def test_a_functional_graph_still_moves_the_running_statistics(function):
    x, mean, var = Maker()(6, 3), torch.zeros(3), torch.ones(3)
    compiled = aot_function(
        function, lambda gm, _: make_boxed_func(gm), decompositions=dict(default_table())
    )
    assert_close(compiled(x, mean, var), x.mean(0))
    assert_close((mean, var), (0.25 * x.mean(0), 0.75 + 0.25 * x.var(0)))


def test_the_stand_in_for_the_backward_of_rms_norm():
    m = Maker()
    x, weight = m(3, 5, 4).requires_grad_(), m(5, 4).requires_grad_()
    rstd, grad = (x.square().mean((1, 2), keepdim=True) + 0.1).rsqrt().detach(), m(3, 5, 4)
    want = torch.autograd.grad(F.rms_norm(x, [5, 4], weight, 0.1), (x, weight), grad)
    assert_close(aten._fused_rms_norm_backward(grad, x, [5, 4], rstd, weight, [True] * 2), want)


@pytest.mark.parametrize("run", [lambda f, *args: f(*args), lowered], ids=["stand-in", "entry"])
def test_the_backward_of_stacked_layers_drops_what_the_forward_dropped(run):
    """The second layer passes on what it gets, so the output shows the mask."""
    m = Maker(sizes=(30, 5, 9, 7, 6))
    x, weights, count, _, hx, _, *options = layers(m, 0, count=2, biases=False, dropout=0.25)
    weights = [weights[0].abs(), weights[1].abs() / 4, torch.eye(6), torch.zeros(6, 6)]
    x, hx = x.abs(), hx.abs()

    def fused(x, *weights):
        return aten._cudnn_rnn(x, weights, count, None, hx, None, *options)[0]

    got = run(step, fused, [x, *weights])
    kept = got[0] != 0
    assert abs(kept.float().mean() - 0.75) < 4 * math.sqrt(0.25 * 0.75 / kept.numel())

    def plain(x, *weights):
        form = (False, 1, 0.0, True, False, False)
        rows = torch.rnn_relu(x, hx[:1], weights[:2], *form)[0]
        return torch.rnn_relu(rows * kept / 0.75, hx[1:], weights[2:], *form)[0]

    assert_close(got, step(plain, [x, *weights]), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("run", [lambda f, *args: f(*args), lowered], ids=["stand-in", "entry"])
def test_cudnn_s_ctc_is_torchs_with_zero_infinity(run):
    scores, targets = Maker()(6, 2, 5), torch.tensor([1, 1, 2, 3], dtype=torch.int32)
    lengths = [3, 6], [3, 1]

    def plain(x):
        return F.ctc_loss(x.log_softmax(2), targets, *lengths, reduction="none", zero_infinity=True)

    got = run(
        step, lambda x: aten._cudnn_ctc_loss(x, targets, *lengths, 0, True, True)[0], [scores]
    )
    assert_close(got, step(plain, [scores]))


def test_a_result_in_float32_is_never_rounded_to_16_bits():
    left, right = torch.tensor([[2048.0, 1.0]]).half(), torch.ones(2, 1).half()
    assert lowered(aten.mm.dtype, left, right, torch.float32).item() == 2049
