"""Describing a backend, and lowering for it. No runtime is needed."""

import json
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import decomps
from decomps.core import registry
from tests.helpers import Function, assert_same_step, compiled, exported, ops_in
from tests.runtimes.running import RUNTIMES

aten = torch.ops.aten
MINIMAL = decomps.find_target("minimal")
pytestmark = pytest.mark.filterwarnings("ignore::decomps.TargetWarning")


def backend(more=None, **options):
    return decomps.Target({**MINIMAL.ops, **(more or {})}, **options)


def lowered_ops(function, target, *inputs, **options):
    lowered = decomps.lower(exported(function, *inputs), target=target, **options)
    assert_close(lowered.module()(*inputs), function(*inputs), equal_nan=True)
    return ops_in(lowered.graph_module)


def test_no_op_of_the_minimal_target_could_be_lowered():
    assert not set(MINIMAL.ops) & set(registry.entries())


def test_a_model_reduces_to_the_minimal_target():
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(2), nn.Softmax(1)
    ).eval()
    assert lowered_ops(model, "minimal", torch.randn(2, 2, 5, 6)) <= set(MINIMAL.ops)


@pytest.mark.slow
def test_a_table_for_a_target_serves_training():
    model = nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6), nn.SiLU())
    run, graphs = compiled(model, decomps.table(target="minimal"))
    assert_same_step(run, model, [torch.randn(3, 4, requires_grad=True)])
    assert ops_in(*graphs) <= set(MINIMAL.ops)


def test_an_op_stays_whole_only_in_the_calls_that_the_backend_runs():
    target = backend({"gelu": {"dtypes": ["float32"], "except": ["approximate = tanh"]}})
    x = torch.randn(5)
    assert aten.gelu.default in lowered_ops(F.gelu, target, x)
    assert aten.gelu.default not in lowered_ops(F.gelu, target, x.double())
    assert aten.gelu.default not in lowered_ops(lambda x: F.gelu(x, approximate="tanh"), target, x)
    assert aten.gelu.default not in lowered_ops(F.gelu, target, x, lower="gelu")


def test_a_function_can_decide_which_calls_run():
    target = backend({"linear": lambda input, weight, bias: weight.shape[0] % 4 == 0})
    x = torch.randn(2, 3)
    assert aten.linear.default in lowered_ops(F.linear, target, x, torch.randn(4, 3))
    assert aten.linear.default not in lowered_ops(F.linear, target, x, torch.randn(5, 3))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float16], ids=str)
def test_a_call_runs_in_a_wider_dtype_that_the_backend_has(dtype):
    target = backend({"add.Tensor": "int32 float32"})
    x = torch.tensor([0, 1, 200]).to(dtype)
    lowered = decomps.lower(exported(torch.add, x, x.clone()), target=target)
    (addition,) = lowered.graph.find_nodes(op="call_function", target=aten.add.Tensor)
    assert addition.meta["val"].itemsize == 4
    assert_close(lowered.module()(x, x), x + x)


def test_a_call_that_only_float32_has_loses_accuracy_with_a_warning():
    x = torch.randn(4, dtype=torch.float64)
    with pytest.warns(decomps.TargetWarning, match="aten.sin.default runs in float32"):
        lowered = decomps.lower(exported(torch.sin, x), target=backend({"sin": "float32"}))
    assert_close(lowered.module()(x), x.float().sin().double())


@pytest.mark.parametrize(
    ("more", "function", "wanted"),
    [
        ("topk", lambda x: tuple(x.sort(stable=True)), aten.topk.default),
        ("sort.default", lambda x: tuple(x.topk(3)), aten.sort.default),
    ],
)
def test_entries_choose_by_what_the_backend_has(more, function, wanted):
    assert wanted in lowered_ops(function, backend({more: None}), torch.randn(2, 9))


def test_operands_have_one_dtype_and_dimensions_count_from_the_front():
    def function(x, n):
        return (x * n).sum(-1), torch.cat([x, x[:, :0], n], -1), n.sum(), torch.add(x, n, alpha=2)

    lowered = decomps.lower(
        exported(function, torch.randn(2, 3), torch.ones(2, 3, dtype=torch.int32)), target="minimal"
    )
    for node in lowered.graph.nodes:
        if node.target in (aten.mul.Tensor, aten.add.Tensor, aten.cat.default):
            assert len({each.meta["val"].dtype for each in node.all_input_nodes}) == 1
            assert all(each.meta["val"].numel() for each in node.all_input_nodes)
            assert not node.kwargs
        if node.target is aten.sum.dim_IntList:
            assert min(node.args[1]) >= 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
def test_powers_without_the_op(dtype):
    ops = {op: each for op, each in MINIMAL.ops.items() if op is not aten.pow.Tensor_Tensor}
    base, exponent = (
        torch.tensor([[-3.0], [-1], [0], [1], [2.5]]),
        torch.tensor([-3, -2, 0, 0.5, 5]),
    )
    lowered_ops(torch.pow, decomps.Target(ops), base.to(dtype), exponent.to(dtype))


def test_integers_are_summed_exactly_where_sum_takes_floats_only():
    target = backend({"sum.dim_IntList": "float32", "cumsum": None})
    ops = lowered_ops(lambda x: x.sum((0, 2)), target, torch.randint(2**60, (2, 3, 2)))
    assert aten.cumsum.default in ops


@pytest.mark.slow
@pytest.mark.parametrize("loops", [False, True])
def test_a_dynamic_length_survives(loops):
    def function(x):
        return x.cumsum(0), *x.sort(0)

    program = exported(function, torch.randn(5, 2), dynamic=({0: Dim("n", max=40)},))
    more = ["where", "isnan", "bitwise_not", "bitwise_or", "index_select", "div", "remainder"]
    more += ["add", "sub", "mul", "eq", "lt"]
    lowered = decomps.lower(program, target=backend(dict.fromkeys(more), loops=loops)).module()
    for x in (torch.randn(n, 2) for n in (2, 33, 40)):
        assert_close(lowered(x), function(x))


@pytest.mark.slow
def test_a_recurrence_of_bounded_length_needs_no_loop():
    def function(x, labels, frames):
        return F.ctc_loss(x.log_softmax(2), labels, frames, torch.tensor([2, 1]))

    rest = torch.tensor([[1, 2], [3, 0]]), torch.tensor([4, 3])
    program = exported(
        function, torch.randn(5, 2, 4), *rest, dynamic=({0: Dim.DYNAMIC}, None, None)
    )
    with pytest.raises(decomps.LoweringError, match=r"_ctc_loss.*needs a loop.*bound"):
        decomps.lower(program, target="minimal")
    lowered = decomps.lower(program, target="minimal", max_size=7).module()
    for x in (torch.randn(n, 2, 4) for n in (4, 7)):
        assert_close(lowered(x, *rest), function(x, *rest))


def test_what_cannot_run_is_refused_with_the_op_the_line_and_advice():
    class Model(nn.Module):
        def forward(self, x):
            return torch.linalg.eigvals(x)

    line = Model.forward.__code__.co_firstlineno + 1
    with pytest.raises(decomps.LoweringError) as refusal:
        decomps.lower(torch.export.export(Model(), (torch.eye(3),)), target="minimal")
    assert "linalg_eig" in str(refusal.value)
    assert f"test_target.py:{line}" in str(refusal.value)


def test_an_op_that_is_kept_is_not_refused():
    program = exported(torch.sin, torch.ones(2))
    with pytest.raises(decomps.LoweringError, match=r'tiny does not have this op.*keep="aten.sin'):
        decomps.lower(program, target=decomps.Target(["cos"], name="tiny"))
    kept = decomps.lower(program, keep="sin", target=decomps.Target(["cos"]))
    assert ops_in(kept.graph_module) == {aten.sin.default}


def test_checks_stay_or_are_listed(tmp_path):
    program = torch.export.export(nn.EmbeddingBag(5, 2), (torch.tensor([[0, 1]]),))
    with warnings.catch_warnings():
        warnings.simplefilter("error", decomps.TargetWarning)
        checked = decomps.lower(program, target=backend(checks=True))
    with pytest.raises(RuntimeError, match="indices out of range"):
        checked.module()(torch.tensor([[0, 5]]))
    with pytest.warns(decomps.TargetWarning, match="indices out of range"):
        lowered = decomps.lower(program, target="minimal", checks=False)
    torch.export.save(lowered, tmp_path / "model.pt2")
    listed = decomps.rewrite.unchecked(torch.export.load(tmp_path / "model.pt2"))
    assert any("indices out of range" in each for each in listed)
    assert decomps.rewrite.unchecked(checked) == decomps.rewrite.unchecked(program) == []


def test_planned_memory_needs_a_bound_from_the_graph_or_the_user():
    target, ids = backend(plans_memory=True, checks=True), torch.tensor([0, 3, 3])
    lowered_ops(lambda ids: ids[ids > 0], target, ids)
    with pytest.raises(decomps.LoweringError, match="max_size"):
        decomps.lower(exported(torch.bincount, ids), target=target)
    bounded = decomps.lower(exported(torch.bincount, ids), target=target, max_size=6).module()
    assert_close(bounded(ids + 2), (ids + 2).bincount())
    with pytest.raises(RuntimeError, match=r"max_size|<= 6"):
        bounded(ids + 3)


def test_updates_of_buffers_and_inputs_survive():
    def make():
        torch.manual_seed(0)
        return Function(nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm1d(3)))

    model, x = make(), torch.randn(4, 3)
    lowered = decomps.lower(torch.export.export(make(), (x.clone(),)), target="minimal").module()
    for _ in range(2):
        given, other = x.clone(), x.clone()
        assert_close((lowered(given), given), (model(other), other))
    assert_close(dict(lowered.named_buffers()), dict(model.named_buffers()))


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: decomps.table(target="onnxrutime"), ValueError, "onnxruntime"),
        (lambda: decomps.table(target=3), TypeError, "a name, a file or a Target"),
        (lambda: decomps.table(target="iree", supported=["add"]), ValueError, "either"),
        (lambda: decomps.Target(["sigmod"]), ValueError, "sigmoid"),
        (lambda: decomps.Target({"add": "flaot32"}), ValueError, "float32"),
        (lambda: decomps.Target({"amax": {"except": ["dims=[]"]}}), ValueError, "dim"),
        (lambda: decomps.Target({"amax": {"dtype": "int8"}}), ValueError, "'dtypes'"),
        (lambda: decomps.Target(["add"], loops="no"), TypeError, "loops"),
        (lambda: decomps.Target(["add"], dtypes=["float32"]), ValueError, "indices"),
        (lambda: decomps.lower(exported(abs, torch.ones(1)), max_size=0), ValueError, "max_size"),
    ],
)
def test_a_bad_description_is_refused_with_the_cause(make, error, words):
    with pytest.raises(error, match=words):
        make()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_describes_a_target(encoding, tmp_path):
    content = {"version": 1, "extends": "minimal", "ops": {"gelu": "float32"}, "loops": True}
    (file := tmp_path / "npu.json").write_text(
        json.dumps(content, indent=1), encoding, newline="\r\n"
    )
    target = decomps.find_target(file)
    assert (target.name, target.loops, target.checks) == ("npu", True, False)
    assert aten.gelu.default in lowered_ops(lambda x: F.gelu(x).relu(), str(file), torch.randn(3))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"ops": ["add"]}', '"version" must be 1'),
        ('{"version": 2, "ops": ["add"]}', "got 2"),
        ('{"version": 1, "ops": ["add"], "loop": true}', "loops"),
        ('{"version": 1}', '"ops"'),
        ('{"version": 1,\n "ops": [add]}', "line 2"),
        ('["add"]', "an object"),
        ('{"version": 1, "extends": "iree"}', "minimal"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(text, words, tmp_path):
    (file := tmp_path / "npu.json").write_text(text)
    with pytest.raises(ValueError, match=f"npu.json: .*{words}"):
        decomps.find_target(file)


@pytest.mark.parametrize("name", RUNTIMES)
def test_the_measured_ops_name_their_versions(name):
    target = decomps.find_target(name)
    assert {"torch", *target.packages} == set(target.measured_with)
    assert aten.mm.default in target.ops
