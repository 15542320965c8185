"""Tables for backends with small op sets."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import decomps
from decomps.core import registry, selection
from decomps.core.diagnostics import recording
from decomps.core.graphs import trace
from decomps.core.options import is_core
from decomps.testing.modes import Lowered
from tests.helpers import ops_in
from tests.sampling import Maker, valid_calls

aten = torch.ops.aten
CORE_WITH_ENTRIES = sorted(filter(is_core, registry.entries()), key=str)


@pytest.mark.slow
@pytest.mark.parametrize("op", CORE_WITH_ENTRIES, ids=str)
def test_with_nothing_supported_no_entry_leads_back_to_itself(op):
    call = valid_calls(op, Maker())[0]
    with recording() as diagnostics:
        graph = trace(call, call.tensors, decomps.table(supported=[]))
    assert diagnostics.declined == {}
    assert not ops_in(graph) & set(CORE_WITH_ENTRIES)


def test_supported_ops_stay_and_the_others_go():
    model = nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6), nn.GELU(), nn.SiLU(), nn.Softmax(1))
    report = decomps.check(model, torch.randn(3, 4), decomps.table(supported=["silu", "gelu"]))
    assert (report.ok, report.culprits) == (True, [])
    assert {aten.silu.default, aten.gelu.default} <= set(report.ops)
    assert not {aten.addmm.default, aten.native_layer_norm.default, aten._softmax.default} & set(
        report.ops
    )
    reasons = {each.op: each.reason for each in report.leftovers}
    assert (reasons[aten.mm.default], reasons[aten.silu.default]) == ("no entry", "kept")


def test_two_entries_that_call_each_other_do_not_loop(own_registries):
    decomps.register(aten.sin.default)(lambda self: (self - torch.pi / 2).cos())
    decomps.register(aten.cos.default)(lambda self: (self + torch.pi / 2).sin())
    x = torch.randn(5)
    graph = trace(torch.sin, [x], decomps.table(supported=[]))
    torch.testing.assert_close(graph(x), x.sin())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "name",
    [
        "log1p",
        "expm1",
        "tan",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "acosh",
        "atanh",
        "atan",
        "asin",
        "acos",
    ],
)
def test_rewrites_are_accurate_over_the_whole_range(name, dtype):
    sizes = torch.cat(
        [torch.logspace(-30, 30, 600), torch.linspace(0, 1, 200), torch.linspace(1, 88, 200)]
    )
    x = torch.cat([sizes, -sizes]).to(dtype)
    with Lowered(decomps.table(supported=[])):
        lowered = getattr(torch, name)(x)
    want = getattr(torch, name)(x.double()).to(dtype)
    torch.testing.assert_close(
        lowered, want, rtol=8 * torch.finfo(dtype).eps, atol=0, equal_nan=True
    )


def test_a_scan_of_symbolic_length_is_one_loop():
    report = decomps.check(
        lambda x: F.softplus(x).cumsum(0),
        torch.randn(37),
        decomps.table(lower="cumsum"),
        dynamic=True,
    )
    assert report.ok
    assert report.has_loops
    assert aten.cumsum.default not in report.ops


@pytest.mark.parametrize(
    "duplicate",
    [dict, dict.copy, copy.copy, copy.deepcopy, lambda t: t | {}, lambda t: {aten.sin: sum} | t],
    ids=["dict", "method", "copy", "deepcopy", "or", "reversed or"],
)
def test_every_copy_of_a_table_remembers_what_was_asked(duplicate):
    table = decomps.table("silu", "addmm.default", supported=["add.Tensor"], unroll=3)
    request = selection.options_of(duplicate(table))
    assert aten.silu.default in request.keep
    assert (request.lower, request.supported) == ({aten.addmm.default}, {aten.add.Tensor})
    assert request.unroll == 3
    ops = [aten.silu.default, aten.add.Tensor, aten.mm.default]
    assert selection.why_left(ops, duplicate(table), request, {}) == {
        ops[0]: "kept",
        ops[2]: "no entry",
    }
