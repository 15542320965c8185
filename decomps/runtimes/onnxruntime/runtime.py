"""ONNX Runtime on the CPU, through `torch.onnx.export`."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Node

from decomps.core.diagnostics import report_loss
from decomps.core.target import Runner
from decomps.ir.editor import GraphEditor
from decomps.runtimes import quantised
from decomps.runtimes.onnxruntime import reshaped_products, small_constants
from decomps.runtimes.protocol import Runtime, Wiring


@functools.cache
def _translations() -> Any:
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    return ONNXRegistry.from_torchlib()


class OnnxRuntime(Runtime):
    suffix = ".onnx"
    packages = ("onnxruntime", "onnx", "onnxscript")
    modules = ("onnxruntime", "torch.onnx._internal.exporter._compat", "onnxscript.optimizer")
    _compares_sizes = True

    def adapt(self, editor: GraphEditor) -> None:
        small_constants.disguise(editor)
        reshaped_products.disguise(editor)
        specs = editor.signature.output_specs
        if updated := [str(each.target) for each in specs if each.kind != OutputKind.USER_OUTPUT]:
            report_loss(
                f"an ONNX file keeps no state: it loses the updates of {', '.join(updated)}"
            )

    def unfused(self, editor: GraphEditor) -> Iterable[Node]:
        return quantised.misfused_by_onnx_runtime(editor)

    def lists(self, op: OpOverload) -> bool:
        return _translations().is_registered(op)

    def convert(self, program: ExportedProgram, path: Path) -> None:
        _exported(program, optimize=True).save(path)

    def convert_in_place(self, program: ExportedProgram, wiring: Wiring, path: Path) -> None:
        from onnxscript import optimizer

        from decomps.runtimes.onnxruntime import in_place

        # The optimiser's rewrites take quadratic time, and the runtime has its own.
        converted = _exported(program, optimize=False)
        optimizer.inline(converted.model)
        optimizer.fold_constants(converted.model)
        optimizer.optimize_ir(converted.model, num_iterations=0)
        in_place.order_for_sharing(converted.model.graph, wiring.updates)
        in_place.rename(converted.model.graph, wiring.inputs, wiring.outputs)
        converted.save(path)

    def load(self, path: Path) -> Runner:
        session = _session(path)
        names = [each.name for each in session.get_inputs()]

        def run(*inputs: Tensor) -> list[Tensor]:
            feed = dict(zip(names, map(_as_array, inputs), strict=True))
            # The runtime's uint64 is another type of NumPy's than the one that torch knows.
            return [torch.as_tensor(each.view(each.dtype.name)) for each in session.run(None, feed)]

        return run

    def load_in_place(self, path: Path, wiring: Wiring, state: Sequence[Tensor]) -> Runner:
        from onnxruntime import OrtValue

        session = _session(path, plans_memory=False)
        binding, count = session.io_binding(), len(wiring.updates)
        buffers = [OrtValue.ortvalue_from_numpy(_as_array(each)) for each in state]
        for name, buffer in zip(wiring.inputs, buffers, strict=False):
            binding.bind_ortvalue_input(name, buffer)
        for name, place in zip(wiring.outputs, wiring.updates.values(), strict=False):
            binding.bind_ortvalue_output(name, buffers[place])

        def run(*inputs: Tensor) -> list[Tensor]:
            for name, tensor in zip(wiring.inputs[len(buffers) :], inputs, strict=True):
                binding.bind_cpu_input(name, _as_array(tensor.contiguous()))
            for name in wiring.outputs[count:]:
                binding.bind_output(name)
            session.run_with_iobinding(binding)
            return [torch.tensor(each.numpy()) for each in list(binding.get_outputs())[count:]]

        return run


def _exported(program: ExportedProgram, optimize: bool) -> Any:
    return torch.onnx.export(program, dynamo=True, verbose=False, optimize=optimize)


def _session(path: Path, plans_memory: bool = True) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.enable_mem_pattern = plans_memory  # for a training step, the plan takes more memory
    options.log_severity_level = 4
    # Without VNNI, its products of 8-bit integers would else saturate at 16 bits, with no error.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _as_array(tensor: Tensor) -> Any:
    real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return real.numpy(force=True)


def _is_plain_layer(_input: Tensor, hx: Any, _params: Any, *options: Any) -> bool:
    """ONNX has no projections, and no dropout between layers."""
    _has_biases, num_layers, dropout, train, *_ = options
    projects = not isinstance(hx, Tensor) and hx[0].shape[-1] != hx[1].shape[-1]
    return not projects and not (train and dropout and num_layers > 1)


_ALSO = {
    "aten.lstm.input": {"dtypes": "float32", "if": _is_plain_layer},
    "aten.gru.input": {"dtypes": "float32", "if": _is_plain_layer},
    # The exporter itself writes a complex input or output as a pair.
    "view_as_real": None,
    "view_as_complex": None,
    # The kernel crops first, and fails if that leaves nothing to copy.
    "aten.replication_pad2d.default": lambda _, padding: min(padding) >= 0,
    # The exporter transposes twice and scatters, which is far slower than joining slices.
    "aten.slice_scatter.default": lambda _x, _src, _dim, _start, _end, step: step != 1,
}
TARGET = OnnxRuntime("onnxruntime", _ALSO | quantised.IN_ONNX, loops=True)
