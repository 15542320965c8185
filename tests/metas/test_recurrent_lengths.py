"""Recurrent layers of a symbolic length, and packed sequences, against torch's eager layers."""

from functools import partial

import pytest
import torch
from torch import nn
from torch._decomp import core_aten_decompositions
from torch.export import Dim, export
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import decomps
from tests.helpers import compiled, leftovers, ops_in
from tests.runtimes.running import every_runtime
from tests.runtimes.test_runtimes import assert_runs

pytestmark = pytest.mark.slow
KINDS = {
    "LSTM": partial(nn.LSTM, batch_first=True),
    "projected": partial(nn.LSTM, proj_size=2, bidirectional=True, bias=False),
    "GRU": partial(nn.GRU, num_layers=2, bidirectional=True, batch_first=True),
    "tanh": partial(nn.RNN, bias=False),
    "relu": partial(nn.RNN, nonlinearity="relu"),
}


@pytest.fixture(autouse=True)
def _dynamo_takes_recurrent_layers():
    with torch._dynamo.config.patch(allow_rnn=True):
        yield


def score(outputs):
    return sum((t.sin() * torch.arange(t.shape[-1]).cos()).sum() for t in tree_leaves(outputs))


def sequences(layer, length):
    return torch.randn((2, length, 3) if layer.batch_first else (length, 2, 3))


class Packed(nn.Module):
    def __init__(self, layer, is_sorted=False, pads_fully=False):
        super().__init__()
        self.layer, self.is_sorted, self.pads_fully = layer, is_sorted, pads_fully

    def forward(self, x, lengths):
        rows, state = self.layer(pack_padded_sequence(x, lengths, True, self.is_sorted))
        total = x.shape[1] if self.pads_fully else None
        return pad_packed_sequence(rows, True, 0.5, total)[0], state


@pytest.mark.parametrize("kind", KINDS)
def test_one_graph_trains_at_every_length(kind):
    layer = KINDS[kind](3, 4)
    run, graphs = compiled(lambda x: score(layer(x)), dynamic=True)
    for length, needs_gradient in ((5, kind == "GRU"), (70, kind == "GRU")):
        x = sequences(layer, length).requires_grad_(needs_gradient)
        leaves = [*layer.parameters(), *[x] * needs_gradient]
        got, want = run(x), score(layer(x))
        assert_close(got, want, rtol=1e-4, atol=1e-4)
        gradients = [torch.autograd.grad(loss, leaves) for loss in (got, want)]
        assert_close(*gradients, rtol=1e-4, atol=1e-4)
    assert len(graphs) == 2 and not leftovers(*graphs)


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_static_length_leaves_no_loop(needs_gradient):
    layer, x = nn.LSTM(3, 4).requires_grad_(needs_gradient), torch.randn(6, 2, 3)
    run, graphs = compiled(layer, dynamic=False)
    assert_close(run(x), layer(x))
    assert not leftovers(*graphs) and "while_loop" not in graphs[0].code


def test_a_foreign_table_gets_none_of_our_ops():
    layer, x = nn.LSTM(3, 4), torch.randn(6, 2, 3)
    run, graphs = compiled(layer, torch._decomp.core_aten_decompositions(), dynamic=True)
    assert_close(run(x), layer(x))
    assert "metas" not in graphs[0].code


def test_autocast_gives_eager_s_dtypes():
    layers, x = [nn.LSTM(3, 4), nn.GRU(3, 4)], torch.randn(6, 2, 3)

    def run_all(x):
        with torch.autocast("cpu", torch.bfloat16):
            return [layer(x) for layer in layers]

    got = compiled(run_all, dynamic=True)[0](x)
    assert [t.dtype for t in tree_leaves(got)] == [torch.bfloat16] * 3 + [torch.float32] * 2
    assert_close(got, [layer(x) for layer in layers], check_dtype=False, rtol=0, atol=0.02)


def test_a_gradient_penalty_through_a_symbolic_length():
    layer = nn.GRU(3, 4).double()

    def gradients(x, *weights):
        names = [name for name, _ in layer.named_parameters()]
        output = torch.func.functional_call(layer, dict(zip(names, weights, strict=True)), (x,))
        (slope,) = torch.autograd.grad(score(output), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), weights)

    inputs = torch.randn(5, 2, 3).double().requires_grad_(), *layer.parameters()
    graph = torch.fx.experimental.proxy_tensor.make_fx(gradients, tracing_mode="symbolic")(*inputs)
    assert "metas.recurrence" in graph.code
    assert_close(graph(*inputs), gradients(*inputs))


@every_runtime
@pytest.mark.parametrize("kind", ["LSTM", "projected", "GRU"])
def test_a_runtime_takes_any_length(kind, runtime):
    layer = KINDS[kind](3, 4)
    length = {int(layer.batch_first): Dim("length", max=None if runtime == "onnxruntime" else 4)}
    program = export(layer, (sequences(layer, 3),), dynamic_shapes=(length,))
    calls = [(sequences(layer, steps),) for steps in (2, 40 if runtime == "onnxruntime" else 4)]
    assert_runs(runtime, program, layer, *calls)
    lowered = decomps.lower(program, target=runtime)
    is_kept = any(op._opname in ("lstm", "gru") for op in ops_in(lowered.graph_module))
    assert is_kept == (runtime == "onnxruntime" and kind != "projected")


@pytest.mark.parametrize("kind", ["LSTM", "projected", "GRU"])
def test_packed_sequences_of_other_lengths_and_batches(kind):
    model = Packed(KINDS[kind](3, 4), is_sorted=kind == "GRU", pads_fully=kind != "LSTM")
    shapes = {0: (batch := Dim("batch", min=2)), 1: Dim.DYNAMIC}, {0: batch}
    program = export(model, (torch.randn(3, 5, 3), torch.tensor([5, 3, 2])), dynamic_shapes=shapes)
    lowered = decomps.lower(program)
    assert not leftovers(lowered.graph_module)
    x = torch.randn(4, 40, 3)
    for lengths in ([38, 7, 7, 1], [1, 1, 1, 1], [3, 40, 1, 9]):
        lengths = torch.tensor(sorted(lengths, reverse=True) if model.is_sorted else lengths)
        assert_close(lowered.module()(x, lengths), model(x, lengths))
    for lengths, cause in (([3, 2, 1, 0], "greater than 0"), ([41, 2, 1, 1], "exceed")):
        with pytest.raises(RuntimeError, match=cause):
            lowered.module()(x, torch.tensor(lengths))


@every_runtime
def test_packed_sequences_run_on_a_runtime(runtime):
    model = Packed(nn.GRU(3, 4), pads_fully=True)
    calls = [(torch.randn(3, 2, 3), torch.tensor(n)) for n in ([2, 1, 1], [1, 2, 2])]
    assert_runs(runtime, export(model, calls[0]), model, *calls)


@every_runtime
def test_packed_sequences_train_on_a_runtime(runtime):
    model = Packed(nn.LSTM(3, 4, bidirectional=runtime == "onnxruntime"), pads_fully=True)
    batches = [(torch.randn(3, 3, 3), torch.tensor(n)) for n in ([2, 3, 1], [2, 1, 2])]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    step = decomps.training_step(model, batches[0], optimizer, loss=score)
    report = decomps.check(step, batches, target=runtime)
    if "workgroup count" in str(report.runtime_fault):
        pytest.xfail("IREE's compiler fails on the backward's sizes that depend on data")
    assert report.ok, report


def test_a_graph_of_make_fx_that_was_unrolled_refuses_another_length():
    layer = torch.nn.GRU(3, 4)
    trace = make_fx(lambda x: layer(x)[0], core_aten_decompositions(), "symbolic", True)
    graph = trace(x := torch.randn(5, 2, 3))
    torch.testing.assert_close(graph(x), layer(x)[0])
    with pytest.raises(RuntimeError, match="unrolled for a length of 5"):
        graph(torch.randn(8, 2, 3))
