"""Running converted methods on IREE."""

import platform
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import iree.runtime
import numpy as np

_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}
_NUMPY_FEATURES = {
    "FMA": "FMA3",
    "DOTPROD": "ASIMDDP",
    "FULLFP16": "ASIMDHP",
    "FP16FML": "ASIMDFHM",
}
"""NumPy's names of the CPU's features, where they are not LLVM's."""


def why_not_here(needs: Mapping[str, Any]) -> str | None:
    """The runtime does not check the CPU, and would crash on an instruction that it lacks."""
    here = _ARCHITECTURES.get(machine := platform.machine().lower(), machine)
    wanted = needs.get("architecture", here)
    if _ARCHITECTURES.get(wanted, wanted) != here:
        return f"it was compiled for {wanted}, but this CPU is {here}"
    core = sys.modules.get("numpy._core._multiarray_umath") or np.core._multiarray_umath  # type: ignore[attr-defined]
    names = {re.sub(r"\W", "", each).upper(): each for each in needs.get("cpu_features", ())}
    has = core.__cpu_features__
    if lacking := [own for n, own in names.items() if not has.get(_NUMPY_FEATURES.get(n, n), True)]:
        return f"it was compiled for a CPU with {', '.join(lacking)}, which this one lacks"
    if (driver := needs.get("driver", "local")) != "local":
        try:
            iree.runtime.get_device(driver)
        except (RuntimeError, ValueError):
            return f"it was compiled for {driver}, but there is no such device here"
    return None


def _as_iree_takes(array: Any, port: Any) -> Any:
    return array.view(np.result_type(array, np.complex64))[..., 0] if "complex" in port else array


def _as_described(result: Any, port: Any) -> Any:
    """A view of the device's memory. IREE has complex numbers, and its bytes have no sign."""
    array = result.to_host() if isinstance(result, iree.runtime.DeviceArray) else np.array(result)
    if "complex" in port:
        return array[..., None].view(port["dtype"])
    return (
        array.view(port["dtype"])
        if {array.dtype.name, port["dtype"]} == {"int8", "uint8"}
        else array
    )


def _config(driver: str, threads: int | None) -> Any:
    if driver != "local" or threads == 1:
        return iree.runtime.Config(driver if driver != "local" else "local-sync")
    iree.runtime.flags.parse_flags(f"--task_topology_group_count={threads or 0}")
    fresh = iree.runtime._binding.create_hal_driver("local-task")  # a cached one has its threads
    return iree.runtime.Config(device=fresh.create_default_device())


class _Device:
    """Holds the state in the device's buffers, which `state` maps, so no call copies it."""

    def __init__(self, config: Any, state: dict[str, Any]) -> None:
        self._config, self._state = config, state
        self._buffers, self._modules = dict[str, Any](), dict[Path, Any]()

    def _store(self, name: str, buffer: Any, port: Any) -> None:
        self._buffers[name], self._state[name] = buffer, _as_described(buffer, port)

    def load(self, name: str, method: Any, folder: Path) -> Any:
        config, file = self._config, folder / method["program"]
        if file not in self._modules:
            code = iree.runtime.VmModule.mmap(config.vm_instance, str(file))
            self._modules[file] = iree.runtime.load_vm_module(code, config)
        module = self._modules[file]
        function = module[
            f"run_{name}" if f"run_{name}" in module.vm_module.function_names else "main"
        ]
        stored = {port["name"]: port for port in method["inputs"] if port["role"] == "state"}
        for key in stored.keys() - self._buffers.keys():
            array = _as_iree_takes(self._state[key], stored[key])
            self._store(key, iree.runtime.asdevicearray(config.device, array), stored[key])

        def run(*inputs: Any) -> list[Any]:
            batch = zip(inputs, method["inputs"][len(stored) :], strict=True)
            given = [*map(self._buffers.get, stored), *(_as_iree_takes(*each) for each in batch)]
            results = function(*given)
            results = results if isinstance(results, tuple | list) else [results]
            ports, outputs = method["outputs"], []
            # Inputs that the program wrote may come first.
            for result, port in zip(results[len(results) - len(ports) :], ports, strict=True):
                if port["role"] == "update":
                    self._store(port["of"], result, port)
                else:
                    outputs.append(_as_described(result, port).copy())
            return outputs

        return run


def load_methods(
    methods: Mapping[str, Any], folder: Path, state: dict[str, Any], threads: int | None
) -> dict[str, Any]:
    needs = next(iter(methods.values())).get("needs", {})
    if cause := why_not_here(needs):
        raise ValueError(f"{folder} cannot run here: {cause}")
    if (driver := needs.get("driver", "local")) != "local" and state:
        raise ValueError(f"this loader cannot map the state in the memory of a {driver} device")
    device = _Device(_config(driver, threads), state)
    return {name: device.load(name, each, folder) for name, each in methods.items()}
