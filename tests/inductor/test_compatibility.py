"""What the backend does on a torch whose private parts have changed."""

import pytest
import torch
from torch._inductor.codegen import cpp

import decomps
from decomps.inductor.backend import compile_graph
from decomps.inductor.codegen import compatibility, compilation, kernels, loops, scheduling
from metas.registry import CompatibilityWarning


def flattened(**options):
    """A view needs no C++, so nothing is compiled."""
    run = torch.compile(lambda x: x.view(-1), backend=compile_graph, options=options)
    return run(torch.eye(2)).tolist()


@pytest.fixture
def missing_part(monkeypatch):
    monkeypatch.delattr(cpp.CppKernelProxy, "vec_kernel_cls")


def test_this_torch_is_compatible():
    assert compatibility.incompatibility() is None


@pytest.mark.parametrize("ours", [scheduling.Scheduling, loops.LoopNest, kernels.ScalarKernel])
def test_every_override_is_checked(ours):
    overrides = {name for name in vars(ours) if name[0] != "_" and hasattr(ours.__base__, name)}
    checked = {name.rpartition(".")[2] for name in compatibility._REQUIRED[cpp.__name__]}
    assert overrides
    assert overrides <= checked


def test_a_changed_signature_is_found(monkeypatch):
    monkeypatch.setattr(cpp.CppScheduling, "codegen_node", lambda self, node, stream: None)
    assert compatibility.incompatibility().endswith("codegen_node has another signature")


@pytest.mark.slow
@pytest.mark.usefixtures("missing_part")
def test_without_options_stock_inductor_takes_over():
    with pytest.warns(CompatibilityWarning, match="vec_kernel_cls is missing.*stock Inductor"):
        assert flattened() == [1, 0, 0, 1]


@pytest.mark.usefixtures("missing_part")
@pytest.mark.parametrize("option", ["keep", "lower"])
def test_an_option_is_never_dropped(option):
    with pytest.raises(RuntimeError, match=f"vec_kernel_cls is missing.*would ignore.*{option}"):
        flattened(**{option: ["gelu"]})


@pytest.mark.usefixtures("missing_part", "own_registries")
def test_a_registered_entry_is_never_dropped():
    decomps.register("aten.geqrf.default", replaces="a test")(lambda self: NotImplemented)
    with pytest.raises(RuntimeError, match=r"would ignore.*registered entries"):
        flattened()


def test_a_failure_to_compile_is_not_hidden(monkeypatch):
    def fail(*args, **kwargs):
        raise TypeError("an argument has moved")

    monkeypatch.setattr(compilation, "compile_fx", fail)
    with pytest.raises(RuntimeError, match="an argument has moved"):
        flattened()
