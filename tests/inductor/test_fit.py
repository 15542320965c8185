"""On a torch whose private parts have moved, the backend gives way to stock Inductor."""

import sys

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.codegen import cpp
from torch.testing import assert_close

import decomps.inductor
from decomps.inductor import compilation, fit, hooks
from decomps.inductor.backend import compile_graph
from metas.compat import versions
from metas.registry import CompatibilityWarning

pytestmark = pytest.mark.slow


@pytest.fixture
def newer_torch(monkeypatch):
    monkeypatch.setattr(fit, "NEWEST_TESTED", (versions.RELEASE[0], versions.RELEASE[1] - 1))


def lookup(weight, indices):
    return F.embedding(indices, weight).sin().sum()


def assert_trains(**options):
    weight, indices = torch.randn(9, 4, requires_grad=True), torch.tensor([1, 1, 5])
    losses = [
        f(weight, indices)
        for f in (torch.compile(lookup, backend=compile_graph, **options), lookup)
    ]
    assert_close(*[(loss, *torch.autograd.grad(loss, weight)) for loss in losses])


def test_every_hook_is_in_its_place():
    assert fit.moved_hook() is None


def test_a_hook_that_is_gone(monkeypatch):
    monkeypatch.setitem(fit._HOOKS, f"{cpp.__name__}:CppScheduling.renamed", cpp.__name__)
    with pytest.warns(CompatibilityWarning, match="renamed is gone.*stock Inductor"):
        assert_trains()


def test_a_hook_that_nothing_calls(monkeypatch):
    source = fit._source
    monkeypatch.setattr(fit, "_source", lambda m: source(m).replace(".codegen_node(", ".other("))
    assert "no longer uses" in fit.moved_hook()


def test_an_import_that_fails(monkeypatch, newer_torch):
    monkeypatch.delattr(decomps.inductor, "compilation")
    monkeypatch.setitem(sys.modules, compilation.__name__, None)
    with pytest.warns(CompatibilityWarning, match="ModuleNotFoundError"):
        assert_trains()


@pytest.fixture
def failing_backward(monkeypatch):
    inner = compilation.compile_fx_inner

    def compile_inner(graph, inputs, **options):
        if options.get("is_backward"):
            raise TypeError("an argument has moved")
        return inner(graph, inputs, **options)

    monkeypatch.setattr(compilation, "compile_fx_inner", compile_inner)
    with hooks.cache_key("", caches_traces=False):
        yield


def test_a_failure_in_the_backward_is_found_in_time(newer_torch, failing_backward):
    with pytest.warns(CompatibilityWarning, match="an argument has moved"):
        assert_trains()


def test_on_a_tested_torch_a_failure_is_not_hidden(monkeypatch, failing_backward):
    monkeypatch.setattr(fit, "NEWEST_TESTED", versions.RELEASE)
    with pytest.raises(Exception, match="an argument has moved"):
        assert_trains()


@pytest.mark.filterwarnings("error::metas.registry.CompatibilityWarning")
def test_a_newer_torch_that_fits_is_served(newer_torch):
    assert_trains()
    torch._dynamo.reset()
    with pytest.raises(Exception, match="unknown op"):
        assert_trains(options={"keep": ["embeding"]})
