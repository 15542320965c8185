"""Passes that keep a program clear of the faults of ExecuTorch and of XNNPACK."""

from typing import Any, cast

import torch
from torch import Tensor
from torch._prims_common import is_contiguous_or_false
from torch._prims_common import make_contiguous_strides_for as strides_for
from torch.export.graph_signature import InputKind
from torch.fx import Node

from decomps.ir import (
    GraphEditor,
    base_of,
    contiguous_copy,
    has_explicit_state,
    named_arguments,
    op_name,
    restride,
    same_sizes,
)

aten = torch.ops.aten
_PRODUCTS = (aten.mm.default, aten.matmul.default, aten.linear.default)
_ARITHMETIC = ("add", "sub", "mul", "div", "floor_divide")
_FUSED_LIMITS = ("relu", "hardtanh")
_LINEAR_PARTS = ("linear", "addmm", "mm", "bmm", "permute", "view", "expand")


def make_inputs_contiguous(editor: GraphEditor) -> None:
    """Declares the inputs contiguous, as ExecuTorch takes the example's strides for every call.

    An image with its channels last stays so, as without lowering, and is copied in the graph.
    """
    rewired: set[Node] = set()
    first = next(node for node in editor.graph.nodes if node.op != "placeholder")
    written = {spec.target for spec in editor.signature.output_specs}
    for node, spec in editor.inputs():
        value = node.meta.get("val")
        # Even the stride of a size of 1 counts, as it decides the order of the dimensions.
        if not isinstance(value, Tensor) or same_sizes(value.stride(), strides_for(value.shape)):
            continue
        rewired.update(users := set(node.users))
        is_image = value.ndim == 4 and value.is_contiguous(memory_format=torch.channels_last)
        is_image = is_image and not is_contiguous_or_false(value)
        is_given = spec.kind == InputKind.USER_INPUT and node.name not in written
        if is_image and is_given and not has_explicit_state(editor):
            node.replace_all_uses_with(contiguous_copy(editor, first, node), users.__contains__)
        else:
            with editor.fake_mode:
                node.meta["val"] = value.clone(memory_format=torch.contiguous_format)
    if rewired:
        editor.convert_inputs(Tensor.contiguous, users_too=False)
        restride(editor, rewired)


def equalise_ranks(editor: GraphEditor) -> None:
    """Unsqueezes a pointwise operand that has all the result's elements, but fewer dimensions.

    The kernels give (n, n) times (1, 1, n) the rank of the larger operand, and fail.
    """
    for node in editor.nodes():
        if torch.Tag.pointwise not in getattr(node.target, "tags", ()):
            continue
        result = node.meta["val"]
        for operand in node.all_input_nodes:
            value = operand.meta["val"]
            if (
                isinstance(value, Tensor)
                and 0 < value.ndim < result.ndim
                and same_sizes([value.numel()], [result.numel()])
            ):
                widened = operand
                for _ in range(result.ndim - value.ndim):
                    widened = editor.insert(node, aten.unsqueeze.default, widened, 0)
                node.replace_input_with(operand, widened)


def unsqueeze_beside_numbers(editor: GraphEditor) -> None:
    """The converter makes a 0-D tensor of a number, to whose dtype a 0-D operand is promoted."""
    for node in [each for each in editor.nodes() if op_name(each) in _ARITHMETIC]:
        x, other = cast(Any, node.args[:2])
        result = node.meta["val"]
        is_narrow = isinstance(result, Tensor) and result.dtype not in (torch.float32, torch.int64)
        if is_narrow and result.ndim == 0 and isinstance(other, int | float):
            row = editor.insert(node, aten.unsqueeze.default, x, 0)
            row = editor.insert(node, cast(Any, node.target), row, *node.args[1:], **node.kwargs)
            editor.replace(node, editor.insert(node, aten.select.int, row, 0, 0))


def separate_activations(editor: GraphEditor) -> None:
    """Makes a clamp of the second of two activations: XNNPACK fuses both, and keeps only that."""
    for node in [each for each in reversed(editor.nodes()) if op_name(each) in _FUSED_LIMITS]:
        source = base_of(node.all_input_nodes[0])
        while op_name(source) in ("clone", "_to_copy"):
            source = base_of(source.all_input_nodes[0])
        if op_name(source) in _FUSED_LIMITS:
            limits = [*named_arguments(node).values()][1:] or [0]
            editor.replace(node, editor.insert(node, aten.clamp.default, node.args[0], *limits))


def double_depthwise_filters(editor: GraphEditor) -> None:
    """Computes each channel twice where a depthwise filter is smaller than XNNPACK's kernel for it.

    That kernel multiplies the next pixels by zeros, and so spreads NaN. Two filters avoid it.
    """
    written = {spec.target for spec in editor.signature.output_specs}
    stored = {n: editor.state(spec) for n, spec in editor.inputs() if spec.target not in written}
    for node in [
        n for n in editor.graph.nodes if op_name(n) in ("conv1d", "conv2d", "convolution")
    ]:
        named = named_arguments(node)
        tensors: Any = [stored.get(each) for each in (named["weight"], named["bias"]) if each]
        if any(each is None or each.dtype != torch.float32 for each in tensors):
            continue
        taps = tensors[0][0].numel()
        is_depthwise = tensors[0].shape[:2] == (named["groups"], 1) and not named.get("transposed")
        if is_depthwise and taps < 25 and taps not in (3, 4, 9):
            doubled = [editor.add_constant(t.detach().repeat_interleave(2, 0)) for t in tensors]
            rest = node.args[1 + len(doubled) :]
            both = editor.insert(node, cast(Any, node.target), node.args[0], *doubled, *rest)
            editor.replace(node, editor.trace(node, lambda y: y[:, ::2].contiguous(), both))
            decompose_lone_batch_norms(editor)


def decompose_lone_batch_norms(editor: GraphEditor) -> None:
    """Decomposes each batch norm that XNNPACK cannot fold into the layer before it.

    It would run as a convolution with a diagonal kernel, which spreads NaN to every channel.
    """
    stored = {node for node, spec in editor.inputs() if spec.kind != InputKind.USER_INPUT}
    norm = aten._native_batch_norm_legit_no_training.default
    for node in [each for each in editor.nodes() if each.target is norm]:
        layer: Any = node.args[0]
        is_layer = op_name(layer).startswith(("conv", "linear"))
        if not (is_layer and len(layer.users) == 1 and layer.args[1] in stored):
            editor.decompose(node)


def store_widened_weights(editor: GraphEditor) -> None:
    """Stores 16-bit weights in float32 if they are only used so: XNNPACK takes no computed ones."""

    def widens(user: Node) -> bool:
        return user.target is aten._to_copy.default and user.meta["val"].dtype == torch.float32

    written = {spec.target for spec in editor.signature.output_specs}
    for node, spec in editor.inputs():
        weight = editor.state(spec)
        if weight is None or weight.dtype not in (torch.float16, torch.bfloat16):
            continue
        if node.users and all(map(widens, node.users)) and spec.target not in written:
            editor.set_state(spec, weight.detach().float())
            for user in list(node.users):
                editor.replace(user, node)


def restore_linear_layers(editor: GraphEditor) -> None:
    """Makes a `linear` of each product with a transposed stored weight, as a training step has.

    XNNPACK takes such a weight only as that of a linear layer.
    """
    stored = {node for node, spec in editor.inputs() if spec.kind != InputKind.USER_INPUT}
    for node in [
        n for n in editor.graph.nodes if n.target in (aten.mm.default, aten.addmm.default)
    ]:
        *bias, rows, matrix = cast(Any, node.args)
        is_plain = not node.kwargs and node.meta["val"].dtype == torch.float32
        is_transposed = matrix.target is aten.permute.default and matrix.args[1][0] % 2 == 1
        if is_plain and is_transposed and matrix.args[0] in stored:
            own = [each for each in bias if each in stored and each.meta["val"].ndim == 1]
            own = [each for each in own if len(each.meta["val"]) == matrix.meta["val"].shape[1]]
            result = editor.insert(node, aten.linear.default, rows, matrix.args[0], *own)
            if bias != own:
                result = editor.insert(node, aten.add.Tensor, result, *bias)
            editor.replace(node, result)
    editor.eliminate_dead_code()


def split_addmm(editor: GraphEditor) -> None:
    """Splits an `addmm` that XNNPACK will not take, since only `mm` has a tuned kernel.

    XNNPACK takes only layers with stored weights.
    """
    stored = {node for node, spec in editor.inputs() if spec.kind != InputKind.USER_INPUT}
    for node in editor.graph.find_nodes(op="call_function", target=aten.addmm.default):
        bias, rows, weight = cast(Any, node.args)
        is_plain = not node.kwargs and node.meta["val"].dtype == torch.float32
        if is_plain and base_of(weight) not in stored:
            product = editor.insert(node, aten.mm.default, rows, weight)
            editor.replace(node, editor.insert(node, aten.add.Tensor, product, bias))
        elif bias is rows:  # it would take this, and then miss an operand
            editor.decompose(node)


def unshare_matrices(editor: GraphEditor) -> None:
    """Gives each product its own input for a stored matrix, as for those of a Fourier transform.

    XNNPACK puts a matrix with its first product, and may then make partitions that need each other.
    """
    for node, spec in editor.inputs():
        products = [user for user in node.users if user.target in _PRODUCTS]
        if spec.kind == InputKind.CONSTANT_TENSOR and (matrix := editor.state(spec)) is not None:
            for product in products[1:]:
                product.replace_input_with(node, editor.add_constant(matrix.clone()))


def repeat_for_clone(editor: GraphEditor) -> None:
    """Copies outputs with `repeat`: XNNPACK would take a lone `clone`, drop it, and then fail."""
    for node in editor.graph.output_node().all_input_nodes:
        if node.target is aten.clone.default:
            node.target, node.kwargs = aten.repeat.default, {}
            node.args = (node.args[0], [1] * node.meta["val"].ndim)


def copy_results_of_branches(editor: GraphEditor) -> None:
    """Copies what a `cond` gives: it lies in memory that the next one uses too."""
    for node in [each for each in editor.nodes() if each.target is torch.ops.higher_order.cond]:
        for result in [each for each in node.users if isinstance(each.meta.get("val"), Tensor)]:
            users, ones = set(result.users), [1] * result.meta["val"].ndim
            copy = editor.insert(result.next, aten.repeat.default, result, ones)
            result.replace_all_uses_with(copy, users.__contains__)


def forget_linear_origins(editor: GraphEditor) -> None:
    """Erases the origin of nodes that came from a linear layer but are not part of its product.

    XNNPACK takes all nodes of one linear layer for a plain product, and so would drop the
    dequantisation of a weight.
    """
    for node in editor.nodes():
        if node.op != "call_function" or op_name(node) in _LINEAR_PARTS:
            continue
        for key in ("torch_fn", "source_fn_stack"):
            if "linear" in str(node.meta.get(key)).lower():
                del node.meta[key]
        if stack := node.meta.get("nn_module_stack"):
            others = {name: at for name, at in stack.items() if "Linear" not in str(at[1])}
            node.meta["nn_module_stack"] = others
