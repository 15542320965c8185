"""Passes that keep a program clear of the faults of IREE and of iree-turbine."""

import functools
import itertools
import math
from typing import Any, cast

import torch
from torch import Tensor
from torch.export.graph_signature import OutputKind
from torch.fx import Node
from torch.fx.passes.shape_prop import _extract_tensor_metadata
from torch.utils._pytree import tree_leaves, tree_map

from decomps.ir import GraphEditor, named_arguments, op_name, same_sizes, updates_of

aten = torch.ops.aten
_WINDOWED = {"convolution": None} | {
    name.format(rank): rank
    for name in ("conv{}d", "avg_pool{}d", "max_pool{}d", "max_pool{}d_with_indices")
    for rank in (1, 2, 3)
}
"""With the number of their axes."""
_SCATTERS = ("scatter", "scatter_add", "scatter_reduce")
_GATHERS = ("gather", "index", "index_select", "embedding")
_STORED_AS = {torch.bool: torch.int8, torch.uint8: torch.int16, torch.bfloat16: torch.float32}


def _at_every_position(x: Tensor, dims: list[int]) -> Tensor:
    """`x`, made to depend on the position. The compiler cannot see that no square is 2."""
    for dim in dims:
        at = torch.arange(x.shape[dim]).view(-1, *[1] * (x.ndim - 1 - dim))
        x = x.masked_fill(at * at == 2, 0)
    return x


def keep_reduction_loops(editor: GraphEditor) -> None:
    """Integer arithmetic may fold to a constant, which a reduction would then count only once."""
    may_fold: set[Node] = set()
    for node in editor.nodes():
        tensors = [n for n in node.all_input_nodes if isinstance(n.meta.get("val"), Tensor)]
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        if is_pointwise and not any(n.meta["val"].is_floating_point() for n in tensors):
            may_fold.add(node)
        elif may_fold.isdisjoint(tensors):
            continue
        elif op_name(node) in ("sum", "mean", "prod", "var") and (
            rank := tensors[0].meta["val"].ndim
        ):
            dims = named_arguments(node).get("dim")
            dims = [dims] if isinstance(dims, int) else list(dims or range(rank))
            node.update_arg(0, editor.trace(node, _at_every_position, tensors[0], dims))
        elif is_pointwise or op_name(node) in ("_to_copy", "permute", "view", "expand"):
            varying = (n for n in tensors if n.op != "placeholder" and op_name(n) != "full")
            may_fold.update([node] if may_fold.issuperset(varying) else [])


def flatten_before_view(editor: GraphEditor) -> None:
    """Flattens a tensor of dynamic size before a `view`.

    The compiler pairs up dynamic dimensions by their positions, and so may drop elements.
    And it may compute a size of -1 wrongly.
    """

    def missing_size(x: Tensor, others: list[Any]) -> Any:
        return math.prod(x.shape) // math.prod(others)

    for node in editor.nodes():
        if node.target is aten.view.default:
            source, wanted = cast(Any, node.args)
            sizes = source.meta["val"].shape
            if -1 in wanted and any(isinstance(size, Node) for size in wanted):
                size = node.meta["val"].shape[wanted.index(-1)]
                if not isinstance(size, int):
                    size = editor.trace(node, missing_size, source, [n for n in wanted if n != -1])
                node.update_arg(1, [size if each == -1 else each for each in wanted])
            if len(sizes) > 1 and not all(isinstance(size, int) for size in sizes):
                node.update_arg(
                    0, editor.insert(node, aten.flatten.using_ints, source, 0, len(sizes) - 1)
                )


def scatter_into_copies(editor: GraphEditor) -> None:
    """Gives each scatter into a tensor of dynamic size its own copy, as two would share memory.

    Each copy has another padding, or the compiler would merge the copies again.
    """
    scatters = [n for n in editor.nodes() if op_name(n) in _SCATTERS]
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


def _is_column(node: Node) -> bool:
    """Whether a `select` or a `slice` takes one element of each innermost row."""
    source, named = node.all_input_nodes[0].meta["val"], named_arguments(node)
    rest = node.meta["val"].shape[named["dim"] % source.ndim :]
    return source.ndim > 1 and same_sizes(rest, [1] * len(rest))


def gather_strided_slices(editor: GraphEditor) -> None:
    """Takes a strided slice by its indices: fused with a gather, it would not compile."""

    def by_indices(op: Any, x: Tensor, dim: int, *bounds: Any) -> Tensor:
        taken = op(torch.arange(x.shape[dim]), 0, *bounds[:2])
        if op is aten.select.int:
            return x.index_select(dim, taken[None]).squeeze(dim)
        count = op(x, dim, *bounds).shape[dim]
        return x.index_select(dim, taken[:1] + torch.arange(count) * bounds[2])

    gathered = set[Node]()
    for node in reversed(editor.nodes()):
        op: Any = node.target
        is_fusible = getattr(op, "is_view", False) or torch.Tag.pointwise in getattr(op, "tags", ())
        if op_name(node) in _GATHERS or (node in gathered and is_fusible):
            gathered.update(node.all_input_nodes)
        if op in (aten.slice.Tensor, aten.select.int) and node in gathered:
            named = named_arguments(node)
            if named.get("step", 1) != 1 or _is_column(node):
                taken = editor.trace(node, functools.partial(by_indices, op), *named.values())
                editor.replace(node, taken)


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


def _in_single_steps(op: Any, named: dict[str, Any], dims: list[int]) -> Any:
    results = op(*named.values())
    for dim in dims:
        results = tree_map(functools.partial(torch.narrow, dim=dim, start=0, length=1), results)
    return results


def step_through_single_windows(editor: GraphEditor) -> None:
    """Gives a stride of 1 to an axis whose only window leaves a rest, and takes the first window.

    The compiler takes the input of a single window to be as long as the kernel.
    """
    for node in editor.nodes():
        name = op_name(node)
        if name not in _WINDOWED or (named := named_arguments(node)).get("transposed"):
            continue
        image, result = node.all_input_nodes[0].meta["val"], tree_leaves(node.meta["val"])[0]
        kernel = named.get("kernel_size") or named["weight"].meta["val"].shape[2:]
        options = kernel, named["stride"] or kernel, named["padding"], named.get("dilation", [1])
        axes, strides, dims = range(-(_WINDOWED[name] or len(kernel)), 0), [], []
        for dim, k, stride, pad, gap in zip(axes, *map(itertools.cycle, options), strict=False):
            rest = image.shape[dim] + 2 * pad - gap * (k - 1) - 1
            is_single = same_sizes([result.shape[dim]], [1]) and isinstance(rest, int) and rest > 0
            strides.append(1 if is_single else stride)
            dims += [dim] * is_single
        if dims:
            call = node.target, named | {"stride": strides}, dims
            editor.replace(node, editor.trace(node, _in_single_steps, *call))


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
            users = set(node.users)
            original = editor.insert(first, aten._to_copy.default, node, dtype=value.dtype)
            node.replace_all_uses_with(original, users.__contains__)


def _computed(old: Tensor, new: Tensor) -> Tensor:
    """`new`, though the compiler cannot see that. It takes a copy of a buffer for that buffer."""
    number = old.float()
    return old.where((number > 0) & (number < 0), new)


def copy_into_buffers(editor: GraphEditor) -> None:
    """Ends with an op for each updated buffer that reads its old value and gives the new one.

    Turbine stores a buffer as soon as its new value is there, and must have loaded it by then.
    """
    output, specs = editor.graph.output_node(), editor.signature.output_specs
    results: list[Any] = list(cast(Any, output.args[0]))
    for i, old in updates_of(editor).items():
        if specs[i].kind == OutputKind.BUFFER_MUTATION:
            results[i] = editor.trace(output, _computed, old, results[i])
    output.args = (tuple(results),)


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
