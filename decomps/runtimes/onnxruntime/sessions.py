"""Running a converted method on ONNX Runtime."""

from pathlib import Path

import onnxruntime
from onnxruntime import OrtValue

from decomps.runtimes import Array, Description, State


class Session:
    """Each update is bound to the array of the state that it replaces, so none is copied."""

    def __init__(self, method: Description, folder: Path, state: State, threads: int) -> None:
        stored = [port["name"] for port in method["inputs"] if port["role"] == "state"]
        updates = [port for port in method["outputs"] if port["role"] == "update"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = not stored  # for a training step, the plan takes more memory
        options.log_severity_level = 4
        # Without VNNI, its products of 8-bit integers would saturate at 16 bits, with no error.
        options.add_session_config_entry("session.x64quantprecision", "1")
        file, providers = folder / method["program"], ["CPUExecutionProvider"]
        self._session = session = onnxruntime.InferenceSession(file, options, providers=providers)
        self._inputs = [each.name for each in session.get_inputs()[len(stored) :]]
        self._outputs = [each.name for each in session.get_outputs()[len(updates) :]]
        self._binding = session.io_binding() if stored else None
        self._buffers = {name: OrtValue.ortvalue_from_numpy(state[name]) for name in stored}
        if self._binding is not None:
            for name, buffer in self._buffers.items():
                self._binding.bind_ortvalue_input(name, buffer)
            for port in updates:
                self._binding.bind_ortvalue_output(port["name"], self._buffers[port["of"]])

    def __call__(self, *inputs: Array) -> list[Array]:
        feed = dict(zip(self._inputs, inputs, strict=True))
        if (binding := self._binding) is None:
            return self._session.run(None, feed)
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        for name in self._outputs:
            binding.bind_output(name)
        self._session.run_with_iobinding(binding)
        results = list(binding.get_outputs())
        return [each.numpy().copy() for each in results[len(results) - len(self._outputs) :]]
