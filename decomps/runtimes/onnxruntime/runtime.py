"""The runtime `onnxruntime`."""

import functools
import tempfile
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.export.graph_signature import OutputKind

from decomps import Pass, Pipeline
from decomps.ir import GraphEditor, StateError, carried_state, report_loss, same_sizes
from decomps.runtimes import Method, Runtime
from decomps.runtimes.onnxruntime import quantisation, rewrite_guards
from decomps.runtimes.onnxruntime.activations import use_exact_activations
from decomps.runtimes.onnxruntime.caches import scatter_into_state
from decomps.runtimes.onnxruntime.repairs import REPAIRS
from decomps.runtimes.onnxruntime.reshaped_products import protect_reshaped_products
from decomps.runtimes.onnxruntime.small_constants import protect_small_constants
from decomps.runtimes.pt2e import round_ties_as_eager
from decomps.runtimes.signed_zeros import SUMS, keep_signed_zeros


def _is_plain_layer(_input: Tensor, hx: Any, _params: Any, *options: Any) -> bool:
    """ONNX has no projections, and no dropout between layers."""
    _has_biases, num_layers, dropout, train, *_ = options
    projects = not isinstance(hx, Tensor) and hx[0].shape[-1] != hx[1].shape[-1]
    return not projects and not (train and dropout and num_layers > 1)


def _samples_between_pixels(x: Tensor, size: Any, _align_corners: bool, factors: Any) -> bool:
    """A ratio of odd numbers samples on a pixel, where the kernel may round to another neighbour.

    Its weight is 0, but its NaN or infinity shows. A dynamic size may come to such a ratio.
    """
    if size and not all(isinstance(n, int) for n in (*size, *x.shape[2:])):
        return False
    ratios = factors or [new / old for new, old in zip(size, x.shape[2:], strict=True)]
    fractions = (Fraction(each).limit_denominator() for each in ratios)
    return not any(each.numerator * each.denominator % 2 for each in fractions)


def _is_plain_resize(x: Tensor, size: Any, align_corners: bool, factors: Any) -> bool:
    """At aligned corners, or where a size stays or is 1, infinities spread unlike eager's."""
    sizes = size or [torch.sym_int(n * f) for n, f in zip(x.shape[2:], factors, strict=True)]
    pairs = [*zip(x.shape[2:], sizes, strict=True), *((n, 1) for n in x.shape[2:])]
    is_plain = not align_corners and not any(same_sizes([old], [new]) for old, new in pairs)
    return is_plain and _samples_between_pixels(x, size, align_corners, factors)


def _has_static_windows(x: Tensor, size: Any) -> bool:
    """The exporter decomposes for the example's size, into pools that few dtypes have."""
    is_static = all(isinstance(n, int) for n in x.shape[-len(size) :])
    return is_static and x.dtype in (torch.float32, torch.float16)


_EXTRA_OPS = {
    "aten.lstm.input": {"dtypes": "float32", "if": _is_plain_layer},
    "aten.gru.input": {"dtypes": "float32", "if": _is_plain_layer},
    "aten.clone.default": None,  # also of dtypes that only `_to_copy` takes
    # The exporter itself writes a complex input or output as a pair.
    "view_as_real": None,
    "view_as_complex": None,
    **quantisation.OPS,
}
_WITH_CONSTANTS = "addmm elu hardtanh leaky_relu log2 log10 softplus"
_CONDITIONS: dict[str, Any] = {
    # Unless the optimiser folds them away, these become `Expand`, which has no such kernel.
    **dict.fromkeys(
        [
            *("aten.expand.default", "aten.full.default", "aten.full_like.default"),
            *("aten.fill.Scalar", "aten.scatter.value", "aten.index_put.default"),
        ],
        "bfloat16",
    ),
    # The exporter writes their constants in float32.
    **{f"aten.{name}.default": "float64" for name in _WITH_CONSTANTS.split()},
    # The exporter casts to float32 first, where 1e39 is infinite.
    "aten.isinf.default": "float64",
    # Its eps is a float32, and its default weight comes from `Expand`.
    "aten.layer_norm.default": ["bfloat16", "float64"],
    # The kernel computes in float64, where 0 has negative powers.
    "aten.pow.Tensor_Tensor": ["int64", "int32"],
    "aten.pow.Scalar": ["int64", "int32"],
    # For matrices, the exporter writes `Gemm`, which takes no integers.
    "aten.linear.default": ["int64", "int32"],
    "aten.adaptive_avg_pool1d.default": _has_static_windows,
    "aten._adaptive_avg_pool2d.default": _has_static_windows,
    "aten.upsample_bilinear2d.vec": _is_plain_resize,
    "aten.upsample_bicubic2d.vec": _samples_between_pixels,
    # The kernel crops first, and fails if that leaves nothing to copy.
    "aten.replication_pad2d.default": lambda _, padding: min(padding) >= 0,
    # The exporter transposes twice and scatters, which is far slower than joining slices.
    "aten.slice_scatter.default": lambda _x, _src, _dim, _start, _end, step: step != 1,
}


def refuse_lost_updates(editor: GraphEditor) -> None:
    """Refuses updates of buffers and inputs that later outputs need, and reports the others."""
    specs = editor.signature.output_specs
    if carried := [str(specs[i].target) for i in carried_state(editor)]:
        raise StateError.of(carried, "an ONNX file keeps no state, so later calls would be wrong")
    if updated := [str(each.target) for each in specs if each.kind != OutputKind.USER_OUTPUT]:
        report_loss(f"an ONNX file keeps no state: it loses the updates of {', '.join(updated)}")


@functools.cache
def _translations() -> Any:
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    return ONNXRegistry.from_torchlib()


class OnnxRuntime(Runtime):
    suffix = ".onnx"
    packages = ("onnxruntime", "onnx", "onnxscript")
    install_hint = "torch-decomps[onnxruntime]"
    preload = ("onnxruntime", "onnxscript.optimizer", f"{__name__}:_warm_up")
    loader = Path(__file__).with_name("loader.py")
    extra_files = (Path(__file__).with_name("loader.mjs"),)
    default_options = MappingProxyType({"opset_version": None})
    fails_by = "index"
    size_ops = ("mod", "sym_max", "sym_min")
    repairs = REPAIRS

    def __init__(self) -> None:
        file = Path(__file__).with_name("ops.json")
        super().__init__(
            "onnxruntime", file, extra_ops=_EXTRA_OPS, conditions=_CONDITIONS, loops=True
        )

    def choose_passes(self, pipeline: Pipeline) -> Pipeline:
        last = [
            rewrite_guards.add_to_all_rows,
            rewrite_guards.separate_fusions,
            rewrite_guards.separate_casts_from_products,
            rewrite_guards.separate_clamps,
            rewrite_guards.copy_before_views,
            protect_small_constants,
            protect_reshaped_products,
        ]
        quantised = quantisation.decompose_requantisation, quantisation.store_unsigned_weights
        zeros = Pass.of(keep_signed_zeros, ops=("add", "trunc", "where", *SUMS))
        pipeline = pipeline.after(
            "decompose", refuse_lost_updates, scatter_into_state, *quantised, round_ties_as_eager
        )
        pipeline = pipeline.before("simplify", use_exact_activations, zeros)
        return Pipeline([*pipeline, *last])

    def has_op(self, op: OpOverload) -> bool | None:
        return _translations().is_registered(op) if self.is_installed() else None

    def convert(self, methods: Mapping[str, Method], folder: Path) -> dict[str, str]:
        from decomps.runtimes.onnxruntime import conversion

        return conversion.write(methods, folder, self.options)


def _warm_up() -> None:
    """The first export parses the source of every translation."""
    method = Method.stateless(torch.export.export(torch.nn.ReLU(), (torch.ones(1),)))
    with tempfile.TemporaryDirectory() as folder:
        RUNTIME.convert({"forward": method}, Path(folder))


RUNTIME = OnnxRuntime()
