"""A program that updates its buffers, on the way through `lower` and a runtime's own converter."""

import io

import pytest
import torch
from torch import nn
from torch.export import export

import decomps
from decomps.checking.on_runtime import runtime_differences
from tests.bundle.test_sharing import Holder
from tests.cli.test_cli import run
from tests.helpers import exported, needs
from tests.runtimes.running import every_runtime, isolated


def delayed(m, x):
    result = 2 * m.b + x
    m.b.copy_(m.a)
    m.a.copy_(x)
    return result


def with_one_value(m, x):
    for each in m.a, m.b:
        each.copy_(x + 1)
    return m.a * m.b


def echo(function=delayed):
    return Holder(function, a=torch.full((2,), 5.0), b=torch.zeros(2))


@pytest.mark.slow
@every_runtime
@pytest.mark.parametrize("function", [delayed, with_one_value])
def test_later_calls_agree(runtime, function):
    report = decomps.check(echo(function), (torch.randn(2),), target=runtime)
    assert report.ok, report


def test_check_finds_a_backend_that_forgets_its_state():
    def forgetful(program):
        first = {name: t.clone() for name, t in program.state_dict.items()}

        def call(*inputs):
            (module := program.module()).load_state_dict(first)
            return module(*inputs)

        return call

    ops = ["add.Tensor", "mul.Tensor", "clone", "copy", "expand", "_to_copy"]
    report = decomps.check(echo(), (torch.ones(2),), target=decomps.Target(ops, run=forgetful))
    assert list(report.differences) == ["output of call 2", "output of call 3"]


@pytest.mark.slow
@needs("executorch")
def test_executorch_s_own_converter_keeps_the_first_values_of_a_saved_program():
    model, x = echo(), torch.ones(2)
    torch.export.save(decomps.lower(export(model, (x,)), target="executorch"), file := io.BytesIO())

    def work(_):
        from executorch.exir import to_edge
        from executorch.runtime import Runtime

        program = torch.export.load(io.BytesIO(file.getvalue()))
        loaded = Runtime.get().load_program(to_edge(program).to_executorch().buffer)
        method = loaded.load_method("forward")
        return [method.execute([x])[-1].tolist() for _ in range(3)]

    assert isolated("executorch", work) == [model(x).tolist() for _ in range(3)]


def test_onnx_refuses_the_updates_that_later_calls_need():
    x = torch.ones(2)
    for program in export(echo(), (x,)), exported(lambda total, x: total.add_(x) * 2, x, x + 1):
        with pytest.raises(decomps.LoweringError, match=r"keeps no state.*decomps\.save"):
            decomps.lower(program, target="onnxruntime")
    with pytest.warns(decomps.TargetWarning, match="running_mean"):
        decomps.lower(export(nn.BatchNorm1d(2), (torch.randn(3, 2),)), target="onnxruntime")


def test_a_buffer_that_another_object_holds_too():
    """As transformers' static cache does. A non-strict export takes it for a constant."""
    held = [torch.ones(2), torch.zeros(2)]
    model = Holder(lambda m, x: held[0].add_(x) * m.a + held[1].sub_(x), a=held[0])
    lowered = decomps.lower(export(model, (torch.ones(2),), strict=False)).module()
    held[0].fill_(1), held[1].fill_(0)
    assert [lowered(torch.ones(2))[0].item() for _ in range(2)] == [3, 7]


@pytest.mark.slow
@needs("onnxruntime")
def test_an_onnx_file_has_the_user_s_names_and_no_paths(tmp_path):
    import onnx

    class Named(nn.Module):
        def forward(self, X, mask):
            return {"logits": X * mask}

    torch.export.save(export(Named(), (torch.ones(2), torch.ones(2))), tmp_path / "a.pt2")
    assert run("lower", tmp_path / "a.pt2", "-o", tmp_path / "a.onnx").exit_code == 0
    graph = onnx.load(tmp_path / "a.onnx").graph
    assert [each.name for each in (*graph.input, *graph.output)] == ["X", "mask", "logits"]
    assert b".py" not in (tmp_path / "a.onnx").read_bytes()


@pytest.mark.parametrize(
    ("place", "error", "reruns", "differs"),
    [(2, 1e-6, False, False), (2, 1e-2, True, True), (50, 1e-4, True, True)],
)
def test_a_mostly_empty_cache_has_the_scale_of_its_entries(place, error, reruns, differs):
    want, roundings = torch.tensor([1.0, -2.0, 1e-5, 3.0, *[0.0] * 96]), []
    got = want.index_add(0, torch.tensor([place]), torch.tensor([error]))

    def rerun(rounding):
        roundings.append(rounding)
        return {"cache": want}

    found = runtime_differences(exported(torch.exp, want), {"cache": got}, {"cache": want}, rerun)
    assert (bool(roundings), bool(found)) == (reruns, differs)
