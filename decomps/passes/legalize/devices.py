"""Moving a program that was traced for a GPU to the CPU.

The graph relies on the dtypes and strides that the GPU's kernels gave: it has a `view` where they
allowed one, and no casts where autocast made them. So each node must give what was recorded for
it, and gets the casts and copies that this takes on the CPU.
"""

import contextlib
import logging
import operator
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses import FakeTensor
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg
from torch.utils._pytree import tree_leaves, tree_map_only, tree_structure

from decomps.core.diagnostics import LoweringError, Obstacle
from decomps.core.traits import same_sizes
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import named_arguments, tensors_of
from metas.checks import HALVES
from metas.compat.dispatcher import has_kernel, is_composite
from metas.outputs import memory_order

aten = torch.ops.aten
_CPU = torch.device("cpu")
_CASTABLE = (*HALVES, torch.float32)
# The CPU has no 16-bit kernels for these, though its fake tensors take them.
_WIDE_ON_THE_CPU = re.compile(r"avg_pool3d|_upsample_\w+_aa|multi(label)?_margin_loss")


def _is_accelerator(device: torch.device) -> bool:
    return device.type not in ("cpu", "meta")


def other_devices(program: ExportedProgram) -> set[torch.device]:
    graphs = (m.graph for m in program.graph_module.modules() if isinstance(m, GraphModule))
    devices = {t.device for graph in graphs for node in graph.nodes for t in tensors_of(node)}
    return set(filter(_is_accelerator, devices))


def _moved(tensor: Tensor) -> Tensor:
    if not _is_accelerator(tensor.device):
        return tensor
    if not isinstance(tensor, FakeTensor):
        return tensor.cpu()
    with tensor.fake_mode:
        twin = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
    return twin.requires_grad_(tensor.requires_grad)


def on_the_cpu(program: ExportedProgram) -> ExportedProgram:
    """A copy on the CPU; or the program itself, if it is there already."""
    if not other_devices(program):
        return program
    move_to_cpu(editor := GraphEditor(program))
    return editor.finish()


def move_to_cpu(editor: GraphEditor) -> None:
    """Moves a program that was traced for a GPU to the CPU."""
    if not any(_is_accelerator(t.device) for node in editor.nodes() for t in tensors_of(node)):
        return
    editor.convert_inputs(_moved)
    for node in editor.nodes():
        _keep_a_copy(node)
    for node in editor.nodes():
        if "val" in node.meta:
            node.meta["val"] = tree_map_only(Tensor, _moved, node.meta["val"])
        node.args, node.kwargs = map_aggregate(  # type: ignore[assignment,misc]
            (node.args, node.kwargs),
            lambda value: (
                _CPU if isinstance(value, torch.device) and _is_accelerator(value) else value
            ),
        )
    _match_graph(editor, editor.module, in_autocast=False)


def _keep_a_copy(node: Node) -> None:
    """A move between devices made a new tensor, which a later write may rely on."""
    if getattr(node.target, "overloadpacket", None) is aten.to:
        named = named_arguments(node)
        if named["self"].meta["val"].device != node.meta["val"].device:
            _set_argument(node, "copy", True)


def _set_argument(node: Node, name: str, value: Any) -> None:
    place = [argument.name for argument in node.target._schema.arguments].index(name)  # type: ignore[union-attr]
    node.update_arg(place, value) if place < len(node.args) else node.update_kwarg(name, value)


def _match_graph(editor: GraphEditor, module: GraphModule, in_autocast: bool) -> None:
    """`in_autocast` tells that CUDA's autocast was on. The CPU's would cast other ops."""
    for node in list(module.graph.nodes):
        inner = in_autocast
        if node.target is torch.ops.higher_order.wrap_with_autocast:
            device, dtype, is_enabled, *rest = node.args
            inner = in_autocast if device == "cpu" else bool(is_enabled)
            node.args = ("cpu", dtype, False, *rest)
        if isinstance(node.target, OpOverload) and tensors_of(node):
            _match_node(editor, node, in_autocast and has_kernel(node.target, "AutocastCUDA"))
        for source in (each for each in node.all_input_nodes if each.op == "get_attr"):
            if isinstance(body := getattr(module, str(source.target)), GraphModule):
                _match_graph(editor, body, inner)


def _result(editor: GraphEditor, node: Node) -> list[Any] | None:
    """What the CPU gives, or None if it refuses. Sizes that depend on data are passed over."""
    shapes, level = editor.fake_mode.shape_env, logging.root.manager.disable
    logging.disable(logging.ERROR)  # fake tensors log each refusal
    try:
        with shapes.ignore_fresh_unbacked_symbols() if shapes else contextlib.nullcontext():
            return tree_leaves(editor.infer(node))
    except Exception:
        return None
    finally:
        logging.disable(level)


def _outputs(node: Node) -> Iterator[tuple[int, Node]]:
    if isinstance(node.meta["val"], Tensor):
        yield 0, node
    else:
        yield from ((u.args[1], u) for u in list(node.users) if u.target is operator.getitem)  # type: ignore[misc]


def _dtypes_differ(got: list[Any] | None, recorded: list[Any]) -> bool:
    pairs = zip(got or (), recorded, strict=False)
    tensors = [pair for pair in pairs if all(isinstance(t, Tensor) for t in pair)]
    return got is None or any(a.dtype != b.dtype for a, b in tensors)


def _cast_inputs(editor: GraphEditor, node: Node, dtype: torch.dtype) -> None:
    def cast(source: Node) -> Node:
        value = source.meta.get("val")
        is_other = isinstance(value, Tensor) and value.dtype in _CASTABLE and value.dtype != dtype
        return (
            editor.insert(node, aten._to_copy.default, source, dtype=dtype) if is_other else source
        )

    op: Any = node.target
    written = {a.name for a in op._schema.arguments if a.is_write or a.name.startswith("running_")}
    for name, value in named_arguments(node).items():
        if name not in written and any(isinstance(leaf, Node) for leaf in tree_leaves(value)):
            _set_argument(node, name, map_arg(value, cast))


def _match_node(editor: GraphEditor, node: Node, in_autocast: bool) -> None:
    op: Any = node.target
    if op._schema.is_mutable or (op.is_view and not is_composite(op)):
        return
    recorded = tree_leaves(node.meta["val"])
    floats = [t.dtype for t in tensors_of(node) if t.dtype in _CASTABLE]
    if named_arguments(node).get("half_to_float"):
        _set_argument(node, "half_to_float", False)
    if _WIDE_ON_THE_CPU.match(op._opname):
        got = _result_in(editor, node, [torch.float32])
    elif in_autocast or _dtypes_differ(got := _result(editor, node), recorded):
        # Where the CPU lacks a 16-bit kernel, the result is rounded from float32.
        own = [] if torch.float32 in floats else floats[:1]
        got = _result_in(editor, node, [*own, torch.float32])
    if got is not None:
        for place, output in _outputs(node):
            _restore(editor, node, output, got[place], recorded[place])
        if isinstance(value := node.meta["val"], list | tuple) and not _has_new_sizes(node):
            node.meta["val"] = tree_structure(value).unflatten(got)


def _result_in(editor: GraphEditor, node: Node, dtypes: list[torch.dtype]) -> list[Any] | None:
    """Cast the node's inputs to the first of `dtypes` that the CPU takes."""
    arguments = node.args, node.kwargs
    for dtype in dtypes:
        _cast_inputs(editor, node, dtype)
        if (got := _result(editor, node)) is not None:
            return got
        node.args, node.kwargs = arguments
    return None


def _has_new_sizes(node: Node) -> bool:
    return bool(node.meta.get("unbacked_bindings"))


def _restore(editor: GraphEditor, node: Node, output: Node, on_cpu: Any, recorded: Any) -> None:
    """Give the users of one output of `node` the dtype and the strides that were recorded."""
    if not (isinstance(on_cpu, Tensor) and isinstance(recorded, Tensor) and output.users):
        return
    if not same_sizes(on_cpu.shape, recorded.shape):
        if _has_new_sizes(node):
            return
        reason = (
            f"its result has the shape {list(on_cpu.shape)} on the CPU, not {list(recorded.shape)}"
        )
        raise LoweringError(Obstacle.at(node, reason, "Export the model on the CPU"))
    if on_cpu.dtype == recorded.dtype and _dim_order(on_cpu) == _dim_order(recorded):
        return
    users, after, order = list(output.users), output.next, memory_order(recorded)
    output.meta["val"] = on_cpu
    if _dim_order(on_cpu) == _dim_order(recorded):
        result = editor.insert(after, aten._to_copy.default, output, dtype=recorded.dtype)
    else:
        result = editor.insert(after, aten.permute.default, output, order)
        options = {"dtype": recorded.dtype, "memory_format": torch.contiguous_format}
        result = editor.insert(after, aten._to_copy.default, result, **options)
        back = [order.index(dim) for dim in range(recorded.ndim)]
        result = editor.insert(after, aten.permute.default, result, back)
    for user in users:
        user.replace_input_with(output, result)


def _dim_order(tensor: Tensor) -> list[int]:
    """The order in memory of the dimensions that have more than one element."""
    return [dim for dim in memory_order(tensor) if str(tensor.shape[dim]) != "1"]
