"""Running converted methods on ONNX Runtime."""

import ctypes
import importlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

_ONNX_BFLOAT16 = 16


def _as_value(array: Any) -> Any:
    """It shares the array's memory. The runtime knows no NumPy dtype for bfloat16."""
    if array.dtype.name != "bfloat16":
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)
    bits = array.view(np.uint16)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, _ONNX_BFLOAT16)


def _copy_of(value: Any) -> Any:
    if value.element_type() != _ONNX_BFLOAT16:
        return value.numpy().copy()
    array = np.empty(value.shape(), importlib.import_module("ml_dtypes").bfloat16)
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


class _Session:
    """Each update is bound to the array of the state that it replaces, so none is copied.

    No option here changes a result, so a session with the default options gives the same.
    """

    def __init__(
        self, method: Any, folder: Path, state: Any, threads: int | None, is_alone: bool
    ) -> None:
        stored = [port["name"] for port in method["inputs"] if port["role"] == "state"]
        updates = [port for port in method["outputs"] if port["role"] == "update"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        is_step = any(port["role"] == "loss" for port in method["outputs"])
        options.enable_mem_pattern = not is_step  # for a training step, the plan takes more memory
        if not is_alone and (is_step or method["sizes"]):
            # Packing pays for products of few rows. Without it, methods share the mapped weights.
            options.add_session_config_entry("session.disable_prepacking", "1")
        options.log_severity_level = 4
        # Or one method's idle threads would hold the cores that the next method needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        file, providers = folder / method["program"], ["CPUExecutionProvider"]
        self._session = session = onnxruntime.InferenceSession(file, options, providers=providers)
        self._inputs = [each.name for each in session.get_inputs()[len(stored) :]]
        self._outputs = [each.name for each in session.get_outputs()[len(updates) :]]
        self._first_output, self._binding = len(updates), session.io_binding()
        self._buffers = {name: _as_value(state[name]) for name in stored}
        for name, buffer in self._buffers.items():
            self._binding.bind_ortvalue_input(name, buffer)
        for port in updates:
            self._binding.bind_ortvalue_output(port["name"], self._buffers[port["of"]])

    def __call__(self, *inputs: Any) -> list[Any]:
        values = [_as_value(each) for each in inputs]
        for name, value in zip(self._inputs, values, strict=True):
            self._binding.bind_ortvalue_input(name, value)
        for name in self._outputs:
            self._binding.bind_output(name)
        try:
            self._session.run_with_iobinding(self._binding)
        except RuntimeError as error:
            # A run-time check is an index into a table of one element.
            if found := re.search(
                r"idx=(\d+) must be within the inclusive range \[-1,0\]", str(error)
            ):
                error.failed_check = int(found[1])  # type: ignore[attr-defined]
            raise
        return [_copy_of(each) for each in list(self._binding.get_outputs())[self._first_output :]]


def load_methods(
    methods: Mapping[str, Any], folder: Path, state: dict[str, Any], threads: int | None
) -> dict[str, Any]:
    return {
        name: _Session(each, folder, state, threads, len(methods) == 1)
        for name, each in methods.items()
    }
