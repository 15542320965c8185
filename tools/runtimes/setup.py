"""Getting a process ready for thousands of small conversions."""

import contextlib
import functools
import gc
import logging
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

import decomps
from decomps.runtimes.protocol import Runtime


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Any) -> Any:
        return self.function(*inputs)


def export(function: Callable[..., Any], *inputs: torch.Tensor) -> ExportedProgram:
    return torch.export.export(Function(function), inputs)


def runtime_named(name: str) -> Runtime:
    found = decomps.find_target(name)
    assert isinstance(found, Runtime)
    return found


def without_delegates() -> None:
    """ExecuTorch then runs everything on its own kernels."""
    runtime_named("executorch").partitioners = list  # type: ignore[attr-defined]


def _remember_listings() -> None:
    """Each conversion lists all ops and all translations anew, which takes most of its time."""
    from torch._export import utils
    from torch.export import decomp_utils, exported_program
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    listed = functools.cache(utils._collect_all_valid_cia_ops_for_namespace)
    utils._collect_all_valid_cia_ops_for_namespace = listed  # type: ignore[assignment]
    everything = functools.cache(utils._collect_all_valid_cia_ops)
    exported_program._collect_all_valid_cia_ops = lambda: set(everything())  # type: ignore[attr-defined]
    decomp_utils._collect_all_valid_cia_ops = lambda: set(everything())  # type: ignore[attr-defined]
    translations = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
    ONNXRegistry.from_torchlib = translations  # type: ignore[assignment,method-assign]


def warm_up(*runtimes: Runtime) -> None:
    """Pay for imports once, before the forks."""
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    decomps.table()
    _remember_listings()
    program = torch.export.export(nn.Linear(2, 2), (torch.ones(1, 2),))
    for runtime in runtimes:
        assert runtime.run is not None
        runtime.run(program)
        with contextlib.suppress(decomps.LoweringError):  # before its first probe, it has no ops
            decomps.lower(program, target=runtime)
    gc.freeze()
