"""What keeps the generated code small, and the runs of the compiler few."""

import pytest
import torch
from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.utils import run_and_get_code

from decomps.inductor.bundling import Bundler
from decomps.inductor.tuning import stopwatch
from decomps.inductor.tuning.steps import leaf

pytestmark = pytest.mark.slow


def function(parameters, body):
    source = f'extern "C" void kernel({", ".join(parameters)}) {{ {body} }}'
    types = [parameter.rpartition(" ")[0] for parameter in parameters]
    return types, f"#include <torch/csrc/inductor/cpp_prefix.h>\n{source}"


@pytest.mark.parametrize(("compilers", "runs"), [(1, 2), (2, 3)])
def test_bundled_functions_get_their_own_arguments(monkeypatch, compilers, runs):
    sources, stock = [], AsyncCompile.cpp_pybinding
    monkeypatch.setattr(AsyncCompile, "cpp_pybinding", lambda *a: sources.append(a) or stock(*a))
    functions = {
        "subtract": function(["const float* a", "float* c", "const float* b"], "*c = *a - *b;"),
        "fill": function(["const int64_t n", "int64_t* x", "const int64_t i"], "x[i] = n;"),
        "fail": function(["float* x"], 'throw std::runtime_error("as asked");'),
        "without_tensors": function(["const int64_t n"], ""),
    }
    with config.patch(compile_threads=compilers):
        bundler = Bundler()
        scope = {name: bundler.cpp_pybinding(*each) for name, each in functions.items()}
        bundler.wait(scope)
    assert len(sources) == runs

    difference, filled = torch.zeros(()), torch.zeros(3, dtype=torch.int64)
    scope["subtract"](torch.tensor(5.0), difference, torch.tensor(3.0))
    scope["fill"](7, filled, 2)
    scope["without_tensors"](1)
    assert (difference, filled.tolist()) == (2, [0, 0, 7])
    with pytest.raises(RuntimeError, match="as asked"):
        scope["fail"](difference)


def test_each_condition_is_checked_once_in_a_step():
    def step(x, lengths, others):
        parts = [(x, lengths), (x.sin(), lengths), (x, others)]
        return sum(torch.segment_reduce(v, "mean", lengths=n).square().sum() for v, n in parts)

    inputs = [leaf(400, 64), torch.full((40,), 10), torch.full((50,), 8)]
    run = torch.compile(step, backend="decomps")
    results, (forward, backward) = run_and_get_code(stopwatch.train, run, inputs)
    stopwatch.assert_agree(results, stopwatch.train(step, inputs))
    assert forward.count("must not be negative") == 2
    assert "must not be negative" not in backward
    assert "Bundler()" in forward
    inputs[2][:2] = torch.tensor([-1, 17])
    with pytest.raises(RuntimeError, match="must not be negative"):
        run(*inputs)
