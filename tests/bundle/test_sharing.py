"""Which tensors of some methods are their state, and what each is called."""

import collections
import copy

import pytest
import torch
from torch import nn
from torch.export import export

import decomps
from decomps.bundle.description import without_folders
from decomps.bundle.sharing import make_bundle
from tests.bundle.models import Memory, Method, classifier
from tests.training.twins import Regression, pairs, sgd


class Holder(nn.Module):
    def __init__(self, function, **buffers):
        super().__init__()
        self.function = function
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    def forward(self, x):
        return self.function(self, x)


def through_a_view(m, x):
    m.a.view(2, 2).unbind()[1].add_(x)
    return m.a.sum() + m.b


def without_gradients(m, x):
    with torch.no_grad():
        row = m.a[:2]
    with torch.autocast("cpu"):
        row.mul_(x)
    return m.a.sum() + m.b


def by_assignment(m, x):
    m.a = m.a + x.sum()
    return m.a.sum() + m.b


def through_out(m, x):
    torch.add(x, m.a[2:], out=m.a[:2])
    return m.a.sum() + m.b


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize(
    "function", [through_a_view, without_gradients, by_assignment, through_out]
)
def test_what_a_method_writes_is_state_and_the_rest_is_stored(function, functional):
    model, x = Holder(function, a=torch.arange(4.0), b=torch.ones(())), torch.tensor([2.0, 3.0])
    program = export(model, (x,))
    bundle = make_bundle(program.run_decompositions({}) if functional else program)
    assert list(bundle.state) == ["a"]
    old = bundle.state["a"].clone()
    new, result = decomps.lower(bundle.methods["forward"].program).module()(old, x)
    assert torch.equal(old, torch.arange(4.0))
    assert (result, new.tolist()) == (model(x), model.a.tolist())


def test_a_norm_s_statistics_are_state_only_in_training():
    model, x = nn.BatchNorm1d(2), (torch.randn(3, 2),)
    assert make_bundle(export(model, x)).state.keys() == dict(model.named_buffers()).keys()
    assert not make_bundle(export(model.eval(), x)).state


def test_a_step_names_the_state_of_a_wrapped_model():
    model, _, methods = classifier()
    methods = {"wrapped": export(Method(model.eval(), "forward"), (torch.ones(1, 4),)), **methods}
    bundle = make_bundle(methods)
    assert bundle.names["wrapped"]["model.3.bias"] == "3.bias"
    assert not any(name.startswith("1.") for name in bundle.state)
    settings = {name for name in bundle.state if "group" in name}
    assert settings == {f"optimizer.group0.{name}" for name in ("lr", "momentum", "weight_decay")}


def test_two_optimizers_keep_their_own_state():
    model = Regression()
    halves = {"first": model.layers[0], "last": model.layers[2]}
    steps = {
        n: decomps.training_step(model, pairs()[0], sgd(m.parameters())) for n, m in halves.items()
    }
    names = {"first.optimizer.group0.lr", "last.optimizer.group0.lr", "layers.0.bias"}
    assert names <= make_bundle(steps).state.keys()


def test_inputs_and_outputs_have_the_user_s_names():
    Pair = collections.namedtuple("Pair", "low high")

    class Named(nn.Module):
        def forward(self, X, flag, extra, *, mask):
            return {"X": X * mask, "none": None, "range": Pair(extra["a"][0], extra["a"][1])}

    t = [torch.ones(2) for _ in range(4)]
    method = make_bundle(export(Named(), (t[0], True, {"a": t[1:3]}), {"mask": t[3]})).methods[
        "forward"
    ]
    names = [port.user_name or port.name for port in (*method.inputs, *method.outputs)]
    assert names == ["X", "extra.a.0", "extra.a.1", "mask", "X", "range.low", "range.high"]
    assert len({port.name for port in (*method.inputs, *method.outputs)}) == len(names)


def test_methods_of_two_copies_of_a_model_are_refused():
    model = Memory(10)
    methods = model.methods() | {"read": copy.deepcopy(model).methods()["read"]}
    with pytest.raises(decomps.BundleError, match=r"write and read .* named model\.cache"):
        make_bundle(methods)


def test_a_step_that_is_ahead_of_its_model_is_refused():
    _, _, methods = classifier()
    methods["step"].state["3.bias"] += 1
    with pytest.raises(decomps.BundleError, match=r"different values for 3\.bias"):
        make_bundle(methods)


def test_a_view_of_the_state_is_refused():
    whole = torch.zeros(4)
    model = Holder(lambda m, x: m.a.add_(1).sum() + m.b * x, a=whole, b=whole[2:])
    with pytest.raises(decomps.BundleError, match="b is a view of a"):
        make_bundle(export(model, (torch.ones(2),)))


@pytest.mark.parametrize(
    "name", ["state", "Save", "then", "class", "_x", "a-b", "../a", "", "é", 1]
)
def test_a_name_that_the_loader_cannot_take(name):
    with pytest.raises(decomps.BundleError, match="the loader cannot take"):
        make_bundle({name: export(nn.ReLU(), (torch.ones(1),))})


def test_other_bad_methods():
    program = export(nn.ReLU(), (torch.ones(1),))
    with pytest.raises(decomps.BundleError, match="share a file"):
        make_bundle({"run": program, "Run": program})
    with pytest.raises(decomps.BundleError, match="no method"):
        make_bundle({})
    for methods in (nn.ReLU(), {"run": nn.ReLU()}):
        with pytest.raises(TypeError, match="got ReLU"):
            make_bundle(methods)


@pytest.mark.parametrize(
    "path", ["/home/a b/net.py", r"C:\Program Files (x86)\a\net.py", "src/net.py"]
)
def test_a_source_line_loses_its_folders(path):
    assert (
        without_folders(f"a / b is out of range ({path}:12)") == "a / b is out of range (net.py:12)"
    )


def test_check_takes_methods_and_finds_a_wrong_update():
    methods = Memory(10).methods()
    assert decomps.check(methods, target="minimal").ok
    table = decomps.table() | {torch.ops.aten.index_copy.default: lambda x, *_: x.clone()}
    report = decomps.check(methods, table=table)
    assert "write: new model.cache" in report.differences
    assert report.culprits == [torch.ops.aten.index_copy.default]
