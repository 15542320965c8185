"""Running converted methods on IREE."""

from pathlib import Path
from typing import Any

import iree.runtime
import numpy as np

from decomps.runtimes import Array, Description, LoadedMethod, State

Port = dict[str, Any]


def _as_iree_takes(array: Array, port: Port) -> Array:
    return array.view(np.result_type(array, np.complex64))[..., 0] if "complex" in port else array


def _as_described(result: Any, port: Port) -> Array:
    """A view of the device's memory. IREE has complex numbers, and its bytes have no sign."""
    array = result.to_host() if isinstance(result, iree.runtime.DeviceArray) else np.array(result)
    if "complex" in port:
        return array[..., None].view(port["dtype"])
    return (
        array.view(port["dtype"])
        if {array.dtype.name, port["dtype"]} == {"int8", "uint8"}
        else array
    )


class Device:
    """Holds the state in the device's buffers, which `state` maps, so no call copies it."""

    def __init__(self, state: State, threads: int) -> None:
        self._config = iree.runtime.Config("local-sync" if threads == 1 else "local-task")
        self._state, self._buffers = state, dict[str, Any]()

    def _store(self, name: str, buffer: Any, port: Port) -> None:
        self._buffers[name], self._state[name] = buffer, _as_described(buffer, port)

    def load(self, method: Description, folder: Path) -> LoadedMethod:
        config, file = self._config, folder / method["program"]
        code = iree.runtime.VmModule.copy_buffer(config.vm_instance, file.read_bytes())
        module = iree.runtime.load_vm_module(code, config)
        stored = {port["name"]: port for port in method["inputs"] if port["role"] == "state"}
        for name in stored.keys() - self._buffers.keys():
            array = _as_iree_takes(self._state[name], stored[name])
            self._store(name, iree.runtime.asdevicearray(config.device, array), stored[name])

        def run(*inputs: Array) -> list[Array]:
            batch = zip(inputs, method["inputs"][len(stored) :], strict=True)
            given = [*map(self._buffers.get, stored), *(_as_iree_takes(*each) for each in batch)]
            results = module.main(*given)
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
