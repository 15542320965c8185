"""IREE on the CPU that compiles the program, through iree-turbine."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx.passes.shape_prop import _extract_tensor_metadata

from decomps.core.target import Runner
from decomps.core.traits import are_alike
from decomps.ir.editor import GraphEditor
from decomps.ir.splicing import insert, substitute
from decomps.passes.legalize import dtypes
from decomps.runtimes.protocol import Runtime, Wiring, has_fixed_parts
from metas.checks import per_axis
from metas.schemas import bind

aten = torch.ops.aten
_CONVOLUTIONS = [
    getattr(aten, name).default for name in ("convolution", "conv1d", "conv2d", "conv3d")
]
_SCATTERS = ("scatter", "scatter_add", "scatter_reduce")


def _reshape_through_vectors(editor: GraphEditor) -> None:
    """The compiler pairs up dynamic dimensions by their places, and so may drop elements."""
    for node in editor.nodes():
        if node.target is aten.view.default:
            source: Any = node.args[0]
            sizes = source.meta["val"].shape
            if len(sizes) > 1 and not all(isinstance(size, int) for size in sizes):
                node.update_arg(
                    0, insert(editor, node, aten.flatten.using_ints, source, 0, len(sizes) - 1)
                )


def _scatter_into_copies(editor: GraphEditor) -> None:
    """Two scatters into one tensor of dynamic size write to the same memory.

    So each gets a copy, with a padding of its own, lest the compiler merge the copies again.
    """
    scatters = [n for n in editor.nodes() if getattr(n.target, "_opname", "") in _SCATTERS]
    for extra, node in enumerate(scatters, 1):
        base, dim, *rest = cast(Any, node.args)
        sizes = base.meta["val"].shape
        if not all(isinstance(size, int) for size in sizes):
            padding = [0, 0] * (len(sizes) - 1 - dim) + [0, extra]
            longer = insert(editor, node, aten.constant_pad_nd.default, base, padding)
            written = insert(editor, node, node.target, longer, dim, *rest, **node.kwargs)  # type: ignore[arg-type]
            size: Any = sizes[dim]
            size = (
                size
                if isinstance(size, int)
                else insert(editor, node, aten.sym_size.int, base, dim)
            )
            substitute(node, insert(editor, node, aten.slice.Tensor, written, dim, 0, size))


def _ask_for_nan_by_name(editor: GraphEditor) -> None:
    """The compiler takes `x == x` to be true."""
    for node in editor.nodes():
        is_reflexive = (
            node.target in (aten.eq.Tensor, aten.ne.Tensor) and node.args[0] is node.args[1]
        )
        if is_reflexive and node.all_input_nodes[0].meta["val"].is_floating_point():
            result = insert(editor, node, aten.isnan.default, node.args[0])
            if node.target is aten.eq.Tensor:
                result = insert(editor, node, aten.logical_not.default, result)
            substitute(node, result)


def _crop_to_a_lone_window(editor: GraphEditor) -> None:
    """With one step along an axis, the compiler takes the input to be as long as the kernel."""
    for node in editor.nodes():
        if node.target not in _CONVOLUTIONS:
            continue
        named = bind(cast(Any, node.target), node.args, node.kwargs)
        if named.get("transposed"):
            continue
        image, weight, bias, *options = named.values()
        rank = node.meta["val"].ndim
        axes = weight.meta["val"].ndim - 2
        stride, padding, dilation = (list(per_axis(each, axes)) for each in options[:3])
        for axis, dim in enumerate(range(rank - axes, rank)):
            if are_alike([node.meta["val"].shape[dim]], [1]) and stride[axis] > 1:
                if padding[axis]:
                    margins = [0, 0] * (rank - 1 - dim) + [padding[axis]] * 2
                    image = insert(editor, node, aten.constant_pad_nd.default, image, margins)
                window = dilation[axis] * (weight.meta["val"].shape[2 + axis] - 1) + 1
                image = insert(editor, node, aten.slice.Tensor, image, dim, 0, window)
                stride[axis], padding[axis] = 1, 0
                node.args = (image, weight, bias, [*stride], [*padding], *options[2:])
                node.kwargs = {}


def _sort_the_top(editor: GraphEditor) -> None:
    """The compiler has no `topk` that leaves the order open."""
    for node in editor.nodes():
        if node.target is aten.topk.default:
            node.args, node.kwargs = (
                node.args[:4],
                {k: v for k, v in node.kwargs.items() if k != "sorted"},
            )


def _describe_scalars(editor: GraphEditor) -> None:
    """The importer reads their dtype from a note that nodes lack which a pass has made."""
    for node in editor.nodes():
        if node.target is aten._local_scalar_dense.default:
            notes = node.all_input_nodes[0].meta
            notes["tensor_meta"] = _extract_tensor_metadata(notes["val"], include_contiguity=False)


class Iree(Runtime):
    suffix = ".vmfb"
    packages = ("iree-base-compiler", "iree-base-runtime", "iree-turbine")
    modules = ("iree.compiler", "iree.runtime", "iree.turbine.aot")

    def adapt(self, editor: GraphEditor) -> None:
        _ask_for_nan_by_name(editor)
        _sort_the_top(editor)
        _crop_to_a_lone_window(editor)
        _scatter_into_copies(editor)
        _reshape_through_vectors(editor)
        # Turbine refuses constants of these dtypes, or reads them wrongly.
        dtypes.store_state_as(editor, {torch.bool: torch.int8, torch.uint8: torch.int16})
        _describe_scalars(editor)

    def convert(self, program: ExportedProgram, path: Path) -> None:
        import iree.compiler
        from iree.turbine import aot

        code = io.BytesIO()
        aot.export(program).mlir_module.write_bytecode(code)
        flags = ["--iree-llvmcpu-target-cpu=host"]
        flags += ["--mlir-disable-threading"] * (torch.get_num_threads() == 1)
        iree.compiler.compile_str(
            code.getvalue(),
            target_backends=["llvm-cpu"],
            input_type="torch",
            extra_args=flags,
            output_file=str(path),
        )

    def convert_in_place(self, program: ExportedProgram, wiring: Wiring, path: Path) -> None:
        """The compiler may overwrite an input before others have read it, so none is written."""
        self.convert(program, path)

    def load(self, path: Path) -> Runner:
        module, _ = _loaded(path)
        return lambda *inputs: _as_tensors(module.main(*map(_as_array, inputs)))

    def load_in_place(self, path: Path, wiring: Wiring, state: Sequence[Tensor]) -> Runner:
        import iree.runtime

        module, device = _loaded(path)
        arrays = [iree.runtime.asdevicearray(device, _as_array(each)) for each in state]

        def run(*inputs: Tensor) -> list[Tensor]:
            outputs = _as_list(module.main(*arrays, *map(_as_array, inputs)))
            for output, place in wiring.updates.items():
                arrays[place] = outputs[output]
                mapped = torch.from_numpy(outputs[output].to_host())
                state[place].data = mapped.view(state[place].dtype)
            return _as_tensors(outputs[len(wiring.updates) :])

        return run


def _loaded(path: Path) -> tuple[Any, Any]:
    import iree.runtime

    config = iree.runtime.Config("local-sync" if torch.get_num_threads() == 1 else "local-task")
    code = iree.runtime.VmModule.copy_buffer(config.vm_instance, path.read_bytes())
    return iree.runtime.load_vm_module(code, config), config.device


def _as_array(tensor: Tensor) -> Any:
    return tensor.contiguous().numpy(force=True)


def _as_list(outputs: Any) -> list[Any]:
    return list(outputs) if isinstance(outputs, tuple | list) else [outputs]


def _as_tensors(outputs: Any) -> list[Tensor]:
    return [torch.tensor(each.to_host()) for each in _as_list(outputs)]


def _is_plain_convolution(*arguments: Any) -> bool:
    """With groups, the compiler fails on a transposed or a dilated one."""
    *_, dilation, transposed, _, groups = arguments
    return groups == 1 or not (transposed or max(dilation) > 1)


TARGET = Iree(
    "iree",
    dict.fromkeys(["view_as_real", "view_as_complex"])
    | {"aten.convolution.default": _is_plain_convolution}
    | {"aten.split_with_sizes.default": has_fixed_parts},
    dtypes="float32 float16 bfloat16 int64 int32 int16 int8 uint8",
)
