"""The runtime `iree`."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from decomps import Pass, Pipeline
from decomps.runtimes import Method, Runtime
from decomps.runtimes.iree import passes
from decomps.runtimes.iree.repairs import REPAIRS
from decomps.runtimes.signed_zeros import keep_signed_zeros


def _is_plain_convolution(*arguments: Any) -> bool:
    """With groups, the compiler fails on a transposed or a dilated one."""
    *_, dilation, transposed, _, groups = arguments
    return groups == 1 or not (transposed or max(dilation) > 1)


_ARITHMETIC = """abs add clamp div eq fmod ge gt hardtanh le lt maximum minimum mul ne neg relu
    remainder scatter_reduce sign sub topk"""
_AVERAGES = """avg_pool1d avg_pool2d adaptive_avg_pool1d adaptive_avg_pool2d _adaptive_avg_pool2d
    _adaptive_avg_pool3d"""
_OVERLOADS = ("default", "Scalar", "Tensor", "Tensor_mode", "two")
_BYTES = ["int8", "uint8"]
_CONDITIONS: dict[str, Any] = {
    # The compiler takes bytes above 127 for negative, and crashes on numbers beside bytes.
    **{f"aten.{name}.{each}": _BYTES for name in _ARITHMETIC.split() for each in _OVERLOADS},
    # Of a number, the remainder is inexact, and the power is right only for a positive base.
    "aten.remainder.Scalar": [*_BYTES, "float32", "float16", "bfloat16"],
    "aten.pow.Scalar": lambda base, _: isinstance(base, int | float) and base > 0,
    # The kernels add up in the operand's dtype, where eager's do so in float32.
    **{f"aten.{name}.default": ["float16", "bfloat16"] for name in _AVERAGES.split()},
    # The compiler infers wrong shapes for a wider margin.
    **{
        f"aten.reflection_pad{n}d.default": lambda _, padding: all(
            each in (0, 1) for each in padding
        )
        for n in (1, 2)
    },
    "aten.linear.default": lambda _x, weight, _bias: weight.ndim == 2,
    "aten.prelu.default": "self 0-D",
    "aten.convolution.default": _is_plain_convolution,
    "aten.split_with_sizes.default": "split_sizes has symbolic",
    # The compiler puts a tensor of dynamic size on the stack, and finds no room.
    "aten.scatter_reduce.two": [*_BYTES, "include_self=False, self symbolic"],
}


class Iree(Runtime):
    suffix = ".vmfb"
    packages = ("iree-base-compiler", "iree-base-runtime", "iree-turbine")
    install_hint = "torch-decomps[iree]"
    preload = (__name__, "iree.compiler", "iree.runtime", "iree.turbine.aot")
    loader = Path(__file__).with_name("loader.py")
    default_options = MappingProxyType(
        {"triple": None, "cpu": None, "cpu_features": None, "device": "local", "flags": ()}
    )
    fails_by = "assertion"
    branches = False
    repairs = REPAIRS

    def __init__(self) -> None:
        super().__init__(
            "iree",
            Path(__file__).with_name("ops.json"),
            extra_ops=dict.fromkeys(["clone.default", "view_as_real", "view_as_complex"]),
            conditions=_CONDITIONS,
            dtypes="float32 float16 bfloat16 int64 int32 int16 int8 uint8",
        )

    def choose_passes(self, pipeline: Pipeline) -> Pipeline:
        last = [
            passes.use_isnan,
            passes.always_sort_topk,
            passes.step_through_single_windows,
            passes.scatter_into_copies,
            passes.keep_reduction_loops,
            passes.flatten_before_view,
            passes.widen_constants,
            passes.copy_into_buffers,
            passes.add_tensor_meta,
        ]
        zeros = Pass.of(keep_signed_zeros, ops=("cumsum", "erf", "hardtanh", "relu", "trunc"))
        pipeline = pipeline.before("legalize_sizes", passes.gather_strided_slices)
        return Pipeline([*pipeline.before("simplify", zeros), *last])

    def convert(self, methods: Mapping[str, Method], folder: Path) -> dict[str, str]:
        from decomps.runtimes.iree import compilation

        file = (next(iter(methods)) if len(methods) == 1 else "methods") + self.suffix
        compilation.write(methods, folder / file, self.options)
        return dict.fromkeys(methods, file)

    def needs(self) -> dict[str, Any]:
        from decomps.runtimes.iree import compilation

        return compilation.needs(self.options)

    def runs_here(self) -> bool:
        from decomps.runtimes.iree.loader import why_not_here

        return self.options["device"] == "local" and not why_not_here(self.needs())


RUNTIME = Iree()
