"""Lowered programs on the real runtimes, beside eager. Each case holds a fault of one of them."""

import math
import os
import signal
import time

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.export import Dim
from torch.testing import assert_close

import decomps
from tests.helpers import exported, needs
from tests.runtimes.running import assert_runs, every_runtime

pytestmark = pytest.mark.slow


def scatters(x, index):
    ways = ("mean", "amax", "prod")
    return [x.scatter_reduce(0, index, x.cos(), way, include_self=False) for way in ways]


def integers(n):
    return n.sum(1), n % 7, n.fmod(-7), n.div(-3, rounding_mode="trunc"), -n, (n % 4) ** (n % 3)


def large_int32(n):
    return n.sum(1), n % 7, n.fmod(-7), n // 3, n.div(-3, rounding_mode="trunc"), n.amax(1), -n


def guarded(x):
    eps = x.new_full((), 1e-9)
    return [
        (y / (y.sqrt() + 1e-8), y / (eps + y), y * 1.000004 > y, (y - 1e-9).sign())
        for y in (x, x.amin(), x.amax())
    ]


def attention(q, mask):
    return F.scaled_dot_product_attention(q, q.cos(), q.sin(), mask)


def windows(x, weight):
    return (
        F.avg_pool2d(x, 2, divisor_override=3),
        F.max_pool2d(x[0], 3, 2, 1, return_indices=True),
        F.conv_transpose2d(x, weight, stride=2, groups=2),
        F.conv3d(x[None], weight.view(2, 2, 3, 2, 2), padding=1),
        F.pad(x, (2, -1)),
    )


def heads_joined(x):
    """As in GPT-2, whose result needs no copy before its view."""
    q = x.unflatten(2, (2, 4)).transpose(1, 2)
    return F.scaled_dot_product_attention(q, q, q).transpose(1, 2).reshape(-1, 8).cos()


def lone_windows(x, weight):
    """As in the last stage of a network on small images."""
    wide = F.conv2d(x.repeat(1, 1, 2, 3), weight, stride=3, dilation=(1, 2))
    return F.conv2d(x, weight, stride=2, padding=1), wide


def reshaped_product(x, y):
    """Without the reshapes, the shapes would still fit, and the batch of y would meet the heads."""
    return torch.bmm(x.view(2, 6, 4), y).view(2, 2, 3, 5), F.pad(y, (1, 0), value=-math.inf)


def unsorted_top(x):
    return x.topk(3, sorted=False).values.sum(1)


def split_rows(x):
    first, rest = x.split([1, 3])
    return first.sin(), rest.cos()


def spectra(x):
    spectrum = torch.fft.rfft(x)
    return torch.fft.irfft(spectrum * spectrum.conj().exp().sgn()), spectrum.abs()


def odd_outputs(x):
    y = x.view(1, 1, 3) * x[:, None].expand(3, 3).sin()
    return x, y, y, x[:0], torch.ones(3, 3).tril().bool() & (y > 0)


def orders(x):
    return (x.nanmedian(1)[0], x.sort(1, descending=True)[1], x.argmin(1))


CASES = {
    orders: lambda: (torch.tensor([[2, math.nan, 7, math.inf, 1], [math.inf] * 4 + [math.nan]]),),
    scatters: lambda: (randn(4, 3), torch.randint(3, (4, 3))),
    integers: lambda: (torch.randint(-(2**60), 2**60, (2, 3)),),
    large_int32: lambda: (torch.tensor([[2**31 - 1, -(2**24) - 1], [2**30 + 1, 2**30]]).int(),),
    guarded: lambda: (torch.tensor([0.0, 1, 2]),),
    attention: lambda: (randn(1, 2, 3, 4), torch.tensor([[1, 0, 1], [0, 0, 0], [1, 1, 0]]) > 0),
    windows: lambda: (randn(2, 4, 5, 6), randn(4, 3, 2, 2)),
    heads_joined: lambda: (randn(2, 3, 8),),
    lone_windows: lambda: (randn(2, 4, 2, 2), randn(5, 4, 3, 3)),
    reshaped_product: lambda: (randn(2, 2, 3, 4), randn(2, 4, 5)),
    unsorted_top: lambda: (randn(2, 7),),
    split_rows: lambda: (randn(4, 3),),
    spectra: lambda: (randn(2, 12) / 4,),
    odd_outputs: lambda: (randn(3),),
}


@every_runtime
@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_gives_eager_s_results(runtime, function):
    inputs = CASES[function]()
    assert_runs(runtime, exported(function, *inputs), function, inputs)


@every_runtime
def test_a_dynamic_batch_and_length_survive(runtime):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()

    def function(x):
        return layer(x), x.cummax(1)[0], *x.split([1, x.shape[1] - 1], 1)

    sizes = {0: Dim("batch", max=8), 1: Dim("length", min=3, max=16)}
    program = exported(function, randn(2, 5, 8), dynamic=(sizes,))
    assert_runs(runtime, program, function, [randn(3, 7, 8)], [randn(8, 3, 8)])


@every_runtime
def test_sizes_that_depend_on_data(runtime):
    def function(ids):
        return ids.bincount(), ids[ids > 2] * 2, *ids.unique_consecutive(return_counts=True)

    calls = [[torch.tensor(ids)] for ids in ([0, 3, 3, 1], [7, 4, 5, 2])]
    assert_runs(runtime, exported(function, *calls[0]), function, *calls, max_size=8)


@every_runtime
def test_check_runs_the_gradients_there(runtime):
    model = nn.Sequential(
        nn.Conv2d(1, 2, 3), nn.SiLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 2)
    )
    report = decomps.check(model, randn(2, 1, 6, 6), target=runtime, backward=True)
    assert report.ok, report


def test_executorch_keeps_addmm_only_for_the_weights_that_its_delegate_takes():
    class Both(nn.Linear):
        def forward(self, x, other):
            return [self.bias.addmm(x, w) for w in (self.weight, self.weight.T, other.T)]

    model, inputs = Both(3, 3), (randn(2, 3), randn(3, 3))
    lowered = decomps.lower(torch.export.export(model, inputs), target="executorch")
    ops, aten = [node.target for node in lowered.graph.nodes], torch.ops.aten
    assert [ops.count(op.default) for op in (aten.addmm, aten.linear, aten.mm)] == [1, 1, 1]
    assert_close(lowered.module()(*inputs), model(*inputs))


def test_an_ordinary_product_needs_no_protection():
    program = exported(
        lambda x, y, w: (x @ y, x @ w), randn(2, 2, 3, 4), randn(2, 2, 4, 5), randn(4, 5)
    )
    lowered = decomps.lower(program, target="onnxruntime")
    assert torch.ops.aten.neg.default not in [node.target for node in lowered.graph.nodes]


@needs("onnxruntime")
def test_attention_with_one_key_for_all_heads():
    def attend(query, x):
        key = x[:, None, None, :, :16].expand(2, 1, 2, 6, 16).reshape(2, 2, 6, 16)
        return F.scaled_dot_product_attention(query, key, key)

    inputs = randn(2, 2, 6, 16), randn(2, 6, 64)
    assert_runs("onnxruntime", exported(attend, *inputs), attend, inputs)


@needs("onnxruntime")
def test_layers_that_the_runtime_has_stay_whole():
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.GELU(), nn.Softmax(1))
    report = decomps.check(model, randn(2, 4), target="onnxruntime")
    assert {op._opname for op in report.ops} == {"linear", "layer_norm", "gelu", "softmax"}


@needs("onnxruntime")
def test_check_names_the_first_node_that_the_runtime_gets_wrong():
    runtime = decomps.find_target("onnxruntime")
    trusting = decomps.Target({**runtime.ops, "scatter_reduce.two": None}, run=runtime.run)

    def model(x, index):
        return x.sin().scatter_reduce(0, index, x, "mean").exp() + 1

    report = decomps.check(model, (randn(4), torch.tensor([0, 0, 1, 1])), target=trusting)
    assert (report.ok, report.culprits, list(report.differences)) == (False, [], ["output"])
    assert report.runtime_fault.op is torch.ops.aten.scatter_reduce.two
    assert report.runtime_fault.source.endswith(f":{model.__code__.co_firstlineno + 1}")
    assert report.to_dict()["runtime_fault"]["op"] == "aten.scatter_reduce.two"


def test_check_does_not_blame_the_runtime_for_a_wrong_entry(own_registries):
    decomps.register(torch.ops.aten.mish.default, replaces="a test")(lambda self: self * 1.01)
    target = decomps.Target(["mul", "sin"], run=lambda program: program.module())
    report = decomps.check(lambda x: F.mish(x).sin(), randn(5), target=target)
    assert (report.culprits, report.runtime_fault) == ([torch.ops.aten.mish.default], None)


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGSEGV), "SIGSEGV"),
        (lambda: time.sleep(60), "within 3 seconds"),
        (lambda: math.sqrt(-1), "math domain error"),
    ],
    ids=["crash", "hang", "error"],
)
def test_a_runtime_in_trouble_gives_a_report(trouble, words):
    def run(program):
        if any(node.target is torch.ops.aten.cos.default for node in program.graph.nodes):
            trouble()
        return program.module()

    target = decomps.Target(["sin", "cos", "exp"], run=run)
    report = decomps.check(lambda x: x.sin().cos().exp(), randn(3), target=target, timeout=3)
    assert not report.ok
    assert words in str(report)
    assert report.runtime_fault.op is (None if "seconds" in words else torch.ops.aten.cos.default)
