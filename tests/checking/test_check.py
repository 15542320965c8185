import copy
import dataclasses
import json
import runpy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._decomp import core_aten_decompositions
from torch.utils.flop_counter import FlopCounterMode

import decomps
from tests.helpers import HAS_FBGEMM, run_python

aten = torch.ops.aten
ATTENTION = aten._scaled_dot_product_flash_attention_for_cpu.default


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)

    def forward(self, x):
        return F.huber_loss(F.silu(self.layer(x)), x) * 1e-6


def spoiled(op):
    table = decomps.table()
    entry = table[op]

    def wrong(*args, **kwargs):
        result = entry(*args, **kwargs)
        return (*result[:-1], result[-1] * 1.05) if isinstance(result, tuple) else result * 1.05

    return {**table, op: wrong}


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_our_table_is_right(dynamic):
    report = decomps.check(Block(), torch.randn(3, 5, 8), dynamic=dynamic)
    assert report.ok
    assert (report.culprits, report.leftovers, report.notes) == ([], [], [])
    assert aten.bmm.default in report.ops


@pytest.mark.slow
def test_torchs_attention_entry_is_blamed_alone_and_its_script_reproduces_it():
    report = decomps.check(Block(), (torch.randn(3, 5, 8),), core_aten_decompositions())
    assert not report.ok
    assert report.culprits == [ATTENTION]
    assert "gradient of layer.self_attn.in_proj_weight" in report.differences
    (left,) = report.leftovers
    assert (left.phase, left.count, left.reason) == ("backward", 1, "no entry")
    assert left.source.startswith(__file__)
    script = report.scripts[ATTENTION]
    assert len(script) < 20_000
    with pytest.raises(AssertionError, match="output 1: shape"):
        exec(script, {})
    run_python(f"import sys; sys.argv[1:] = ['decomps:table']; exec({script!r})")


@pytest.mark.slow
@pytest.mark.parametrize(
    "op",
    [
        aten.silu.default,
        aten.huber_loss_backward.default,
        aten.transpose.int,  # other entries call it
        ATTENTION,  # in its second output only
        aten._scaled_dot_product_flash_attention_for_cpu_backward.default,
    ],
    ids=str,
)
def test_an_entry_spoiled_by_five_percent_is_named_alone(op):
    report = decomps.check(Block(), torch.randn(3, 5, 8), spoiled(op))
    assert not report.ok
    assert report.culprits == [op]


def test_an_entry_that_raises_is_blamed():
    report = decomps.check(F.silu, torch.randn(3), {aten.silu.default: lambda x: 1 / 0})
    assert "ZeroDivisionError" in report.error
    assert (report.ok, report.culprits) == (False, [aten.silu.default])


def test_a_missing_gradient_is_a_failure():
    def loses_it(x, y):
        return x * (y.detach() if torch.compiler.is_compiling() else y)

    report = decomps.check(loses_it, tuple(torch.randn(2, 3)))
    assert report.differences == {"gradient of input[1]": "missing"}


@pytest.mark.parametrize("as_function", [False, True])
def test_state_is_left_as_it_was(as_function):
    model = nn.Sequential(
        nn.Embedding(9, 4, max_norm=0.5), nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()
    )
    ids = torch.arange(6)
    model[1].weight.grad = torch.ones(4, 4)
    pending = model[0].weight.square().sum()
    state, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    report = decomps.check((lambda i: model(i)) if as_function else model, ids)
    assert (report.ok, report.culprits) == (True, []), report
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), generator)
    assert [p.grad is None for p in model.parameters()] == [True, False, True, True, True]
    assert model[1].weight.grad.eq(1).all()
    pending.backward()


def test_a_lowered_dropout_is_not_taken_for_a_fault():
    def dropout(x, p, train, scale=1.0):
        mask = torch.rand(x.shape) > p
        return x * mask * (scale / (1 - p)), mask

    op = aten.native_dropout.default
    assert decomps.check(nn.Dropout(), torch.randn(50), {**decomps.table(), op: dropout}).ok
    wrong = {**decomps.table(), op: lambda *args: dropout(*args, scale=1.05)}
    assert decomps.check(nn.Dropout(), torch.randn(50), wrong).culprits == [op]


@dataclasses.dataclass
class Output:
    parts: dict


def test_keyword_and_nested_inputs_and_nested_outputs():
    def model(*, pair, scale):
        return Output({"sum": [pair["a"][0] * scale], "act": F.silu(pair["b"])})

    inputs = {"pair": {"a": [torch.randn(3)], "b": torch.randn(2)}, "scale": 2}
    assert decomps.check(model, inputs).ok
    report = decomps.check(model, inputs, spoiled(aten.silu.default), backward=False)
    assert list(report.differences) == ["output.parts['act']"]


def test_leftovers_tell_why_they_stayed(own_registries):
    @decomps.register(aten.silu.default, replaces="a test")
    def _(self):
        raise decomps.Declined("too <b>smooth</b>")

    report = decomps.check(
        lambda x: F.silu(F.silu(torch.pdist(x))),
        torch.randn(4, 3),
        decomps.table(keep="_pdist_backward"),
    )
    assert [(e.op, e.phase, e.count, e.reason) for e in report.leftovers] == [
        (aten.silu.default, "forward", 2, "declined: too <b>smooth</b>"),
        (aten._pdist_backward.default, "backward", 1, "kept"),
    ]
    assert "declined: too <b>smooth</b>" in str(report)
    assert "too &lt;b&gt;smooth" in report._repr_html_()
    content = json.loads(report.to_json())
    assert (content["version"], content["ok"], content["leftovers"][1]["reason"]) == (
        1,
        True,
        "kept",
    )


def test_a_graph_break_is_noted():
    report = decomps.check(lambda x: x.sin() if x.sum() > 0 else x.cos(), torch.ones(3))
    assert report.ok
    assert "graph breaks" in report.notes[0]
    assert aten.sin.default in report.ops


def test_a_known_fault_of_eager_is_not_laid_at_the_table():
    def peak(x):
        return -torch.segment_reduce(x, "max", lengths=torch.full((8,), 2))

    report = decomps.check(peak, torch.ones(16))
    assert (report.ok, report.culprits) == (True, [])
    assert "known fault" in report.notes[0]


def test_inputs_that_the_model_refuses():
    with pytest.raises(decomps.InputError, match=r"refuses these inputs: RuntimeError: ."):
        decomps.check(nn.Linear(3, 2), torch.ones(2, 4))
    with pytest.raises(decomps.InputError, match="nothing to compare"):
        decomps.check(lambda x: None, torch.ones(2))


needs_wheel = pytest.mark.skipif(not HAS_FBGEMM, reason="no FBGEMM wheel for this torch")


@needs_wheel
def test_a_jagged_model():
    from tests.ops.fbgemm.recommender import Recommender, batch

    report = decomps.check(Recommender(), batch())
    assert (report.ok, report.culprits, report.leftovers, report.notes) == (True, [], [], [])


@needs_wheel
def test_jagged_products_have_flops():
    x, y = (torch.randn(shape, requires_grad=True) for shape in [(7, 3), (2, 3, 5)])
    offsets = torch.tensor([0, 2, 7])
    with FlopCounterMode(display=False) as counter:
        torch.ops.fbgemm.jagged_dense_bmm(x, offsets, y, 9)[0].sum().backward()
    assert counter.get_total_flops() == 3 * (2 * 7 * 3 * 5)
    with FlopCounterMode(display=False) as counter:
        torch.ops.fbgemm.batched_dense_vec_jagged_2d_mul(y[:, 0], x, offsets).sum().backward()
    assert counter.get_total_flops() == 3 * (2 * 7 * 3)


@pytest.mark.slow
def test_a_model_from_a_file_that_is_no_module(tmp_path):
    (tmp_path / "model.py").write_text("import torch\ndef model(x):\n    return torch.pdist(x)\n")
    model = runpy.run_path(str(tmp_path / "model.py"))["model"]
    assert all(decomps.check(model, torch.randn(rows, 3)).ok for rows in range(3, 13))


def test_a_report_with_a_culprit_is_not_ok():
    """The step's result does not depend on the wrong entry."""
    report = decomps.check(lambda x: F.silu(x).argmax(), torch.randn(9), spoiled(aten.silu.default))
    assert (report.ok, report.differences, report.culprits) == (False, {}, [aten.silu.default])
    assert str(report).startswith("WRONG")


def test_a_small_gradient_counts_beside_a_large_one():
    def loss(x, y):
        return x.square().sum() + 1e-4 * F.mse_loss(y, y.flip(0).detach())

    table = decomps.table() | {aten.mse_loss_backward.default: lambda grad, x, *_: 0 * x}
    report = decomps.check(loss, tuple(torch.randn(2, 16, dtype=torch.bfloat16)), table)
    assert list(report.differences) == ["gradient of input[1]"]


def test_other_signs_of_eigenvectors_are_no_fault():
    report = decomps.check(lambda x: x @ torch.linalg.eigh(x.T @ x)[1], torch.randn(20, 6))
    assert report.ok
    assert ["not unique" in note for note in report.notes] == [True]


def test_a_branch_is_audited_too():
    def model(x):
        return torch.cond(x.sum() > 0, F.silu, torch.cos, (x,))

    report = decomps.check(model, torch.rand(5), spoiled(aten.silu.default), backward=False)
    assert (report.ok, report.culprits) == (False, [aten.silu.default])


def test_an_exported_program_is_checked_on_its_example():
    program = torch.export.export(nn.Linear(3, 2), (torch.randn(4, 3),))
    assert decomps.check(program).ok
    wrong = {**decomps.table(), aten.addmm.default: lambda bias, x, y: x @ y - bias}
    assert not decomps.check(program, table=wrong).ok
