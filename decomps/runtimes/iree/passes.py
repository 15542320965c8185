"""Passes that keep a program clear of the faults of IREE and of iree-turbine."""

from typing import Any, cast

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.passes.shape_prop import _extract_tensor_metadata

from decomps.ir import GraphEditor, named_arguments, same_sizes

aten = torch.ops.aten
_CONVOLUTIONS = [
    getattr(aten, name).default for name in ("convolution", "conv1d", "conv2d", "conv3d")
]
_SCATTERS = ("scatter", "scatter_add", "scatter_reduce")
_GATHERS = ("gather", "index", "index_select", "embedding")
_STORED_AS = {torch.bool: torch.int8, torch.uint8: torch.int16, torch.bfloat16: torch.float32}


def flatten_before_view(editor: GraphEditor) -> None:
    """Flattens a tensor of dynamic size before a `view`.

    The compiler pairs up dynamic dimensions by their positions, and so may drop elements.
    """
    for node in editor.nodes():
        if node.target is aten.view.default:
            source: Any = node.args[0]
            sizes = source.meta["val"].shape
            if len(sizes) > 1 and not all(isinstance(size, int) for size in sizes):
                node.update_arg(
                    0, editor.insert(node, aten.flatten.using_ints, source, 0, len(sizes) - 1)
                )


def scatter_into_copies(editor: GraphEditor) -> None:
    """Gives each scatter into a tensor of dynamic size its own copy, as two would share memory.

    Each copy has another padding, or the compiler would merge the copies again.
    """
    scatters = [n for n in editor.nodes() if getattr(n.target, "_opname", "") in _SCATTERS]
    for extra, node in enumerate(scatters, 1):
        base, dim, *rest = cast(Any, node.args)
        sizes = base.meta["val"].shape
        if not all(isinstance(size, int) for size in sizes):
            padding = [0, 0] * (len(sizes) - 1 - dim) + [0, extra]
            longer = editor.insert(node, aten.constant_pad_nd.default, base, padding)
            written = editor.insert(node, node.target, longer, dim, *rest, **node.kwargs)  # type: ignore[arg-type]
            size: Any = sizes[dim]
            size = (
                size if isinstance(size, int) else editor.insert(node, aten.sym_size.int, base, dim)
            )
            editor.replace(node, editor.insert(node, aten.slice.Tensor, written, dim, 0, size))


def gather_strided_slices(editor: GraphEditor) -> None:
    """Takes a strided slice by its indices: fused with a gather, it would not compile."""

    def by_indices(x: Tensor, dim: int, start: Any, end: Any, step: int) -> Tensor:
        first = torch.arange(x.shape[dim])[start:end][:1]
        count = aten.slice(x, dim, start, end, step).shape[dim]
        return x.index_select(dim, first + torch.arange(count) * step)

    gathered = set[Node]()
    for node in reversed(editor.nodes()):
        op: Any = node.target
        is_fusible = getattr(op, "is_view", False) or torch.Tag.pointwise in getattr(op, "tags", ())
        if getattr(op, "_opname", "") in _GATHERS or (node in gathered and is_fusible):
            gathered.update(node.all_input_nodes)
        if op is aten.slice.Tensor and node in gathered:
            named = named_arguments(node)
            if named["step"] != 1:
                editor.replace(node, editor.trace(node, by_indices, *named.values()))


def use_isnan(editor: GraphEditor) -> None:
    """Replaces `x == x` and `x != x`, which the compiler folds, by `isnan`."""
    for node in editor.nodes():
        is_reflexive = (
            node.target in (aten.eq.Tensor, aten.ne.Tensor) and node.args[0] is node.args[1]
        )
        if is_reflexive and node.all_input_nodes[0].meta["val"].is_floating_point():
            result = editor.insert(node, aten.isnan.default, node.args[0])
            if node.target is aten.eq.Tensor:
                result = editor.insert(node, aten.logical_not.default, result)
            editor.replace(node, result)


def crop_to_single_window(editor: GraphEditor) -> None:
    """Crops the input of a strided convolution that has one window along an axis.

    The compiler takes such an input to be as long as the kernel.
    """
    for node in editor.nodes():
        if node.target not in _CONVOLUTIONS:
            continue
        named = named_arguments(node)
        if named.get("transposed"):
            continue
        image, weight, bias, *options = named.values()
        rank = node.meta["val"].ndim
        axes = weight.meta["val"].ndim - 2
        stride, padding, dilation = (list(each) * (axes // len(each)) for each in options[:3])
        for axis, dim in enumerate(range(rank - axes, rank)):
            if same_sizes([node.meta["val"].shape[dim]], [1]) and stride[axis] > 1:
                if padding[axis]:
                    margins = [0, 0] * (rank - 1 - dim) + [padding[axis]] * 2
                    image = editor.insert(node, aten.constant_pad_nd.default, image, margins)
                window = dilation[axis] * (weight.meta["val"].shape[2 + axis] - 1) + 1
                image = editor.insert(node, aten.slice.Tensor, image, dim, 0, window)
                stride[axis], padding[axis] = 1, 0
                node.args = (image, weight, bias, [*stride], [*padding], *options[2:])
                node.kwargs = {}


def always_sort_topk(editor: GraphEditor) -> None:
    """Drops `sorted=False` from `topk`, which the compiler does not support."""
    for node in editor.nodes():
        if node.target is aten.topk.default:
            node.args, node.kwargs = (
                node.args[:4],
                {k: v for k, v in node.kwargs.items() if k != "sorted"},
            )


def widen_constants(editor: GraphEditor) -> None:
    """Stores bool, uint8 and bfloat16 constants in a wider dtype: turbine misreads them."""
    written = {spec.target for spec in editor.signature.output_specs}
    first = next(node for node in editor.graph.nodes if node.op != "placeholder")
    for node, spec in editor.inputs():
        value = editor.state(spec)
        if value is not None and value.dtype in _STORED_AS and spec.target not in written:
            editor.set_state(spec, value.to(_STORED_AS[value.dtype]))
            with editor.fake_mode:
                node.meta["val"] = node.meta["val"].to(_STORED_AS[value.dtype])
            node.meta.pop("tensor_meta", None)
            users = set(node.users)
            original = editor.insert(first, aten._to_copy.default, node, dtype=value.dtype)
            node.replace_all_uses_with(original, users.__contains__)


def drop_proven_assertions(editor: GraphEditor) -> None:
    """Drops the assertions that earlier ones imply: turbine cannot import their conditions."""
    for node in editor.nodes():
        holds: Any = node.args[0] if node.target is aten._assert_scalar.default else None
        if isinstance(holds, Node) and holds.meta["val"] is True:
            node.graph.erase_node(node)
    editor.eliminate_dead_code()


def add_tensor_meta(editor: GraphEditor) -> None:
    """Adds `tensor_meta` to each tensor that becomes a number: turbine reads its dtype there."""
    for node in editor.nodes():
        if node.target is aten._local_scalar_dense.default:
            meta = node.all_input_nodes[0].meta
            meta["tensor_meta"] = _extract_tensor_metadata(meta["val"], include_contiguity=False)
