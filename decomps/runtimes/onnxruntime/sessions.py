"""Running a converted method on ONNX Runtime."""

import ctypes
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import helper
from onnxruntime import OrtValue

from decomps.runtimes import Array, Description, State


def _as_value(array: Array) -> OrtValue:
    """It shares the array's memory. The runtime knows no NumPy dtype for bfloat16."""
    if array.dtype.name != "bfloat16":
        return OrtValue.ortvalue_from_numpy(array)
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    return OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), kind)


def _copy_of(value: OrtValue) -> Array:
    array = np.empty(value.shape(), helper.tensor_dtype_to_np_dtype(value.element_type()))
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


class Session:
    """Each update is bound to the array of the state that it replaces, so none is copied.

    No option here changes a result, so a session with the default options gives the same.
    """

    def __init__(self, method: Description, folder: Path, state: State, threads: int) -> None:
        stored = [port["name"] for port in method["inputs"] if port["role"] == "state"]
        updates = [port for port in method["outputs"] if port["role"] == "update"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = not stored  # for a training step, the plan takes more memory
        options.log_severity_level = 4
        file, providers = folder / method["program"], ["CPUExecutionProvider"]
        self._session = session = onnxruntime.InferenceSession(file, options, providers=providers)
        self._inputs = [each.name for each in session.get_inputs()[len(stored) :]]
        self._outputs = [each.name for each in session.get_outputs()[len(updates) :]]
        self._binding = session.io_binding()
        self._buffers = {name: _as_value(state[name]) for name in stored}
        for name, buffer in self._buffers.items():
            self._binding.bind_ortvalue_input(name, buffer)
        for port in updates:
            self._binding.bind_ortvalue_output(port["name"], self._buffers[port["of"]])

    def __call__(self, *inputs: Array) -> list[Array]:
        values = [_as_value(each) for each in inputs]
        for name, value in zip(self._inputs, values, strict=True):
            self._binding.bind_ortvalue_input(name, value)
        for name in self._outputs:
            self._binding.bind_output(name)
        self._session.run_with_iobinding(self._binding)
        results = list(self._binding.get_outputs())
        return [_copy_of(each) for each in results[len(results) - len(self._outputs) :]]
