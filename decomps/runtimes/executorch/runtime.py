"""The runtime `executorch`."""

import pkgutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

import torch
from torch._ops import OpOverload

from decomps import Pass, Pipeline
from decomps.runtimes import Method, Runtime
from decomps.runtimes.executorch import buffers, passes, quantisation
from decomps.runtimes.executorch.repairs import REPAIRS
from decomps.runtimes.pt2e import round_ties_as_eager
from decomps.runtimes.signed_zeros import SUMS, keep_signed_zeros

_DELEGATES = {
    "xnnpack": "decomps.runtimes.executorch.int8_weights:Partitioner",
    "vulkan": "executorch.backends.vulkan.partitioner.vulkan_partitioner:VulkanPartitioner",
    "coreml": "executorch.backends.apple.coreml.partition:CoreMLPartitioner",
}
_ROUNDING_TO_FLOAT32 = """remainder.Scalar remainder.Tensor softplus.default group_norm.default
    native_group_norm.default adaptive_avg_pool1d.default adaptive_avg_pool2d.default
    _adaptive_avg_pool2d.default"""
_ADDING_IN_16_BITS = """layer_norm.default native_layer_norm.default avg_pool1d.default
    avg_pool2d.default convolution.default conv1d.default conv2d.default conv_transpose2d.input
    convolution_backward.default"""
_HALVES = ("float16", "bfloat16")
_CONDITIONS: dict[str, Any] = {
    # The converter fixes a dynamic size at that of the example.
    "aten.split_with_sizes.default": lambda x, sizes, dim: all(
        isinstance(size, int) for size in (*x.shape, *sizes)
    ),
    # The kernels do not wrap around when a power overflows.
    **dict.fromkeys(
        ["aten.pow.Scalar", "aten.pow.Tensor_Tensor"], ("int64", "int32", "int8", "uint8")
    ),
    **{f"aten.{name}": "float64" for name in _ROUNDING_TO_FLOAT32.split()},
    # The kernels add up in the operand's dtype, where eager's do so in float32.
    **{f"aten.{name}": _HALVES for name in _ADDING_IN_16_BITS.split()},
    "aten._native_batch_norm_legit.no_stats": ("float64", *_HALVES),
    # The kernel has no float64.
    "aten.log_softmax.int": "float64",
    # If the indices are unused, XNNPACK takes the call, and then refuses it.
    "aten.max.dim": "self 4-D",
    # With stored weights, XNNPACK takes these, and in float16 it gives an infinity for NaN.
    **dict.fromkeys(["aten.matmul.default", "aten.mm.default", "aten.addmm.default"], "float16"),
    # XNNPACK takes any call with a stored weight, but converts only those on images.
    "aten.prelu.default": lambda x, weight: x.ndim == 4,
}


class ExecuTorch(Runtime):
    suffix = ".pte"
    packages = ("executorch",)
    install_hint = "torch-decomps[executorch]"
    preload = ("executorch.backends.xnnpack.partition.xnnpack_partitioner", f"{__name__}:_warm_up")
    loader = Path(__file__).with_name("loader.py")
    default_options = MappingProxyType({"delegates": ("xnnpack",)})
    returns_updates = False
    fails_by = "index"
    size_ops = ("mod",)
    repairs = REPAIRS

    def __init__(self) -> None:
        file, extra = (
            Path(__file__).with_name("ops.json"),
            {"aten.clone.default": None, **quantisation.OPS},
        )
        super().__init__(
            "executorch", file, extra_ops=extra, conditions=_CONDITIONS, plans_memory=True
        )
        self.dtypes -= {torch.uint64}

    def without_delegates(self) -> Runtime:
        return self.with_options({"delegates": []})

    def choose_passes(self, pipeline: Pipeline) -> Pipeline:
        last = [
            passes.make_inputs_contiguous,
            passes.copy_results_of_branches,
            passes.store_widened_weights,
            passes.double_depthwise_filters,
            passes.restore_linear_layers,
            passes.split_addmm,
            passes.unshare_matrices,
            passes.equalise_ranks,
            passes.unsqueeze_beside_numbers,
            passes.separate_activations,
            passes.forget_linear_origins,
            passes.repeat_for_clone,
        ]
        first = (
            buffers.start_from_first_values,
            quantisation.decompose_unfused,
            round_ties_as_eager,
            passes.decompose_lone_batch_norms,
        )
        zeros = Pass.of(keep_signed_zeros, ops=("neg", *SUMS))
        return Pipeline([*pipeline.after("decompose", *first).before("simplify", zeros), *last])

    def has_op(self, op: OpOverload) -> bool | None:
        # The converter turns many ATen ops into others before it needs a kernel.
        if op.namespace == "aten" or not self.is_installed():
            return None
        from executorch import runtime

        kernels = runtime.Runtime.get().operator_registry.operator_names
        return any(name.startswith(f"{op._schema.name}.") for name in kernels)

    def convert(self, methods: Mapping[str, Method], folder: Path) -> dict[str, str]:
        from decomps.runtimes.executorch import conversion

        file = (next(iter(methods)) if len(methods) == 1 else "methods") + self.suffix
        conversion.write(methods, folder / file, self._partitioners())
        return dict.fromkeys(methods, file)

    def _partitioners(self) -> list[Any]:
        given = self.options["delegates"]
        names = given.replace(",", " ").split() if isinstance(given, str) else given
        return [_partitioner(each) for each in names]

    def needs(self) -> dict[str, Any]:
        return {"backends": [_backend_of(each) for each in self._partitioners()]}

    def runs_here(self) -> bool:
        from decomps.runtimes.executorch.loader import missing_backends

        return not missing_backends(self.needs())


def _partitioner(delegate: Any) -> Any:
    if not isinstance(delegate, str):
        return delegate
    try:
        return pkgutil.resolve_name(_DELEGATES.get(delegate, delegate))()
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        known = f"A delegate is one of {', '.join(_DELEGATES)}, or a partitioner, or module:Class"
        raise ValueError(f"cannot load the delegate {delegate}: {error}. {known}.") from error


def _backend_of(partitioner: Any) -> str:
    return str(partitioner.delegation_spec.backend_id)


def _warm_up() -> None:
    """XNNPACK's first conversion exports the patterns that it searches for, which takes seconds."""
    method = Method.stateless(torch.export.export(torch.nn.ReLU(), (torch.ones(1),)))
    with tempfile.TemporaryDirectory() as folder:
        RUNTIME.convert({"forward": method}, Path(folder))


RUNTIME = ExecuTorch()
