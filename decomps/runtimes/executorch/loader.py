"""Running converted methods on ExecuTorch. Its Python bindings take torch's tensors."""

import functools
import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from executorch import runtime
from executorch.extension.pybindings import portable_lib


def _as_tensor(array: Any) -> torch.Tensor:
    """It shares the array's memory. Torch knows neither NumPy's bfloat16 nor both of its uint64."""
    bits = "int16" if array.dtype.name == "bfloat16" else array.dtype.name
    plain = array.view(bits) if array.flags.writeable else array.view(bits).copy()
    return torch.from_numpy(plain).view(getattr(torch, array.dtype.name))


def _copy_of(result: Any) -> Any:
    """The next run overwrites the outputs."""
    tensor = torch.as_tensor(result).clone(memory_format=torch.contiguous_format)
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(importlib.import_module("ml_dtypes").bfloat16)
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).numpy()


def _loaded(program: Any, name: str, about: Any, state: dict[str, Any]) -> Any:
    entry = name if name in program.method_names() else "forward"
    stored = [
        _as_tensor(state[port["name"]]) for port in about["inputs"] if port["role"] == "state"
    ]
    images = [i for i, port in enumerate(about["inputs"]) if port.get("channels_last")]

    def run(*inputs: Any) -> list[Any]:
        tensors = [*stored, *map(_as_tensor, inputs)]
        for i in images:
            tensors[i] = tensors[i].contiguous(memory_format=torch.channels_last)
        outputs = program.run_method(entry, tensors, clone_outputs=False)
        # Buffers and inputs that it wrote may come first.
        return [_copy_of(each) for each in outputs[len(outputs) - len(about["outputs"]) :]]

    return run


def missing_backends(needs: Mapping[str, Any]) -> list[str]:
    registry = runtime.Runtime.get().backend_registry
    return [name for name in needs.get("backends", ()) if not registry.is_available(name)]


def load_methods(
    methods: Mapping[str, Any], folder: Path, state: dict[str, Any], threads: int | None
) -> dict[str, Any]:
    """All programs of a process share one pool of threads."""
    first = next(iter(methods.values()))
    if missing := missing_backends(first.get("needs", {})):
        raise ValueError(
            f"{folder} needs {', '.join(missing)}, which this build of ExecuTorch lacks"
        )
    if threads and threads != portable_lib._threadpool_get_thread_count():
        portable_lib._unsafe_reset_threadpool(threads)

    @functools.cache
    def program(file: str) -> Any:
        data = [str(folder / name) for name in first.get("files", ()) if name.endswith(".ptd")]
        return portable_lib._load_for_executorch(str(folder / file), *data)

    return {n: _loaded(program(each["program"]), n, each, state) for n, each in methods.items()}
