"""Whether a runtime keeps the protocol of `decomps.runtimes.Runtime`."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from decomps.bundle.methods import Method, Port
from decomps.checking.model import check
from decomps.core.arrays import to_array, to_tensor
from decomps.core.diagnostics import recording
from decomps.core.graphs import export_function
from decomps.lowering.pipelines import pipeline
from decomps.lowering.targets import TargetLike
from decomps.runtimes.discovery import find_runtime
from decomps.runtimes.folders import load_bundle, write_bundle
from decomps.runtimes.protocol import Runtime
from decomps.training.step import training_step


def assert_runtime_conforms(runtime: TargetLike, *, dynamic: bool = True) -> None:
    """Raise AssertionError, with the rule, unless the runtime converts and loads as it must.

    This needs the ops of a small network and its training step. With `dynamic`, a dynamic batch
    must run too. Whether the other ops are right is for `decomps probe` to tell.
    """
    found = find_runtime(runtime)
    with torch.random.fork_rng(), tempfile.TemporaryDirectory() as scratch:
        torch.manual_seed(0)
        _one_method(found, Path(scratch, "one"), dynamic)
        _methods_over_one_state(found, Path(scratch, "several"))
        _training_step(found)


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise AssertionError(rule)


def _require_close(got: Any, want: Any, rule: str) -> None:
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5, msg=lambda text: f"{rule}: {text}")


def _shipped(
    runtime: Runtime, methods: Mapping[str, Method], state: Mapping[str, Tensor], folder: Path
) -> tuple[Mapping[str, Callable[..., Any]], Any]:
    """The methods, loaded from another folder than the one that they were written to."""
    passes, written = pipeline(target=runtime), folder.with_suffix(".written")
    lowered = {
        name: dataclasses.replace(method, program=passes.run(method.program).program)
        for name, method in methods.items()
    }
    written.mkdir()
    write_bundle(runtime, lowered, state, written)
    written.rename(folder)
    if len(methods) == 1:
        file = folder / f"{next(iter(methods))}{runtime.suffix}"
        _require(file.is_file(), f"the file of a lone method must be {file.name}")
    model = load_bundle(folder)

    def call(name: str, *inputs: Tensor) -> list[Tensor]:
        return list(map(to_tensor, getattr(model, name)(*map(to_array, inputs)).values()))

    return {name: functools.partial(call, name) for name in methods}, model.state


class _Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3))

    def forward(self, x: Tensor, counts: Tensor) -> list[Tensor]:
        y = self.layers(x)
        return [y, y.sum(), counts * 2, x > 0]


def _one_method(runtime: Runtime, folder: Path, dynamic: bool) -> None:
    def batch(rows: int) -> tuple[Tensor, Tensor]:
        return torch.randn(rows, 4), torch.randint(9, (rows,), dtype=torch.int32)

    model, shapes = _Network(), ({0: Dim("rows", max=8)},) * 2 if dynamic else None
    program = torch.export.export(model, batch(5), dynamic_shapes=shapes)
    forward = _shipped(runtime, {"forward": Method.stateless(program)}, {}, folder)[0]["forward"]
    batches = [batch(5), batch(5), batch(7 if dynamic else 5)]
    expected, results = [model(*each) for each in batches], []
    for given, want in zip(batches, expected, strict=True):
        results.append(forward(*(copies := tuple(map(torch.clone, given)))))
        _require_close(results[-1], want, "a method must give eager's outputs")
        _require_close(copies, given, "a call must leave its inputs as they were")
    _require_close(results, expected, "a call must leave the outputs of earlier calls as they were")


def _add(rate: Tensor, total: Tensor, previous: Tensor, x: Tensor) -> list[Tensor]:
    return [total + rate * x, total * 2, (previous * x).sum()]


def _read(total: Tensor, x: Tensor) -> list[Tensor]:
    return [total * x]


def _methods_over_one_state(runtime: Runtime, folder: Path) -> None:
    want = {"rate": torch.tensor(0.5), "total": torch.randn(2, 3), "previous": torch.randn(2, 3)}
    x, stored = torch.randn(2, 3), [Port(name, "state") for name in want]
    batch, result = Port("x", "batch"), Port("result", "output")
    updates = [Port(f"new.{name}", "update", name) for name in ("total", "previous")]

    def method(function: Any, inputs: list[Port], outputs: list[Port]) -> Method:
        program = export_function(function, *(want.get(port.name, x) for port in inputs))
        return Method(Method.stateless(program).program, inputs, outputs)

    methods = {
        "add": method(_add, [*stored, batch], [*updates, result]),
        "read": method(_read, [stored[1], batch], [result]),
    }
    loaded, state = _shipped(runtime, methods, want, folder)
    for rate in (None, None, 2.0):
        if rate is not None:
            state["rate"][...], want["rate"] = rate, torch.tensor(rate)
            state["total"][0], want["total"][0] = rate, rate
        want["total"], want["previous"], output = _add(*want.values(), x := torch.randn(2, 3))  # type: ignore[call-arg]
        rule = "a call must read the state as the caller and the earlier calls left it"
        _require_close(loaded["add"](x), [output], rule)
        got = {name: to_tensor(array) for name, array in state.items()}
        _require_close(got, want, "`state` must hold the updates after each call")
        _require_close(loaded["read"](x), _read(want["total"], x), "methods must share the state")


def _training_step(runtime: Runtime) -> None:
    model, batch = _Network().layers, (torch.randn(5, 4), torch.randn(5, 3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    step = training_step(model, batch, optimizer, loss=nn.MSELoss())
    with recording() as diagnostics:
        report = check(step, target=runtime, steps=2)
    _require(report.ok, f"a training step must follow eager:\n{report}")
    _require(not diagnostics.notes, f"a runtime must pickle: {' '.join(diagnostics.notes)}")
