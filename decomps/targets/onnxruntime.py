"""ONNX Runtime on the CPU, through `torch.onnx.export`."""

import functools
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from decomps.core.losses import note_loss
from decomps.core.target import Runner
from decomps.passes import near_identities
from decomps.passes.programs import Draft
from decomps.targets.runtime import Runtime


@functools.cache
def _translations() -> Any:
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    return ONNXRegistry.from_torchlib()


class OnnxRuntime(Runtime):
    suffix = ".onnx"
    packages = ("onnxruntime", "onnx", "onnxscript")
    modules = ("onnxruntime", "torch.onnx._internal.exporter._compat", "onnxscript.optimizer")

    def adapt(self, draft: Draft) -> None:
        near_identities.disguise(draft)
        specs = draft.signature.output_specs
        if updated := [str(each.target) for each in specs if each.kind != OutputKind.USER_OUTPUT]:
            note_loss(f"an ONNX file keeps no state: it loses the updates of {', '.join(updated)}")

    def lists(self, op: OpOverload) -> bool:
        return _translations().is_registered(op)

    def convert(self, program: ExportedProgram, path: Path) -> None:
        converted = torch.onnx.export(program, dynamo=True, verbose=False)
        assert converted is not None
        converted.save(path)

    def load(self, path: Path) -> Runner:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        names = [each.name for each in session.get_inputs()]

        def run(*inputs: Tensor) -> list[Tensor]:
            reals = (torch.view_as_real(t.resolve_conj()) if t.is_complex() else t for t in inputs)
            feed = {name: t.numpy(force=True) for name, t in zip(names, reals, strict=True)}
            return [torch.as_tensor(each) for each in session.run(None, feed)]

        return run


_ALSO = {
    # The exporter itself writes a complex input or output as a pair.
    "view_as_real": None,
    "view_as_complex": None,
    # The kernel crops first, and fails if that leaves nothing to copy.
    "aten.replication_pad2d.default": lambda _, padding: min(padding) >= 0,
}
TARGET = OnnxRuntime("onnxruntime", _ALSO, loops=True)
