"""Replacing the dtypes that a target lacks, in the whole program."""

import operator
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_map_only

from decomps.blocks.bits import ALL_FLOAT8S
from decomps.core.diagnostics import LoweringError, Obstacle, report_loss
from decomps.core.options import Options
from decomps.core.traits import dtype_name
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import is_control_flow, named_arguments, tensors_of
from decomps.passes.legalize.legality import legalize_ops
from decomps.passes.legalize.retracing import functionalize
from metas.checks import COMPLEXES, FLOATS, INTEGERS

aten = torch.ops.aten
Substitutes = Mapping[torch.dtype, torch.dtype]
_NUMBERS = ("fill_value", "value", "s", "other", "min", "max", "end")
_MOST_ROUNDS = 8
"""An entry may bring back a dtype that was replaced; none nests deeper than this."""


def substitutes_for(
    dtypes: Collection[torch.dtype], present: Collection[torch.dtype]
) -> dict[torch.dtype, torch.dtype]:
    """For each missing dtype: the narrowest of its kind that holds it, or else the widest."""
    found = {}
    for missing in set(present).difference(dtypes):
        kind = next((k for k in (FLOATS, INTEGERS, COMPLEXES) if missing in k), ())
        if same_kind := [d for d in kind if d in dtypes]:
            holding = [d for d in same_kind if torch.promote_types(d, missing) == d]
            found[missing] = holding[0] if holding else same_kind[-1]
        elif missing in ALL_FLOAT8S:
            found[missing] = torch.float32
    return found


def dtypes_in(editor: GraphEditor) -> set[torch.dtype]:
    return {t.dtype for node in editor.nodes() for t in tensors_of(node)}


def _dtypes_around(node: Node) -> list[torch.dtype]:
    return [t.dtype for each in (node, *node.all_input_nodes) for t in tensors_of(each)]


def _loss(old: torch.dtype, new: torch.dtype) -> str:
    if old in ALL_FLOAT8S:
        effect = "stay the same"
    elif torch.promote_types(old, new) == new:
        effect = "no longer wrap around" if old in INTEGERS else "are rounded more finely"
    else:
        effect = (
            f"must fit in {new.itemsize * 8} bits" if old in INTEGERS else "lose accuracy and range"
        )
    return f"{dtype_name(old)} became {dtype_name(new)}, inputs and outputs too: values {effect}"


def _cast(substitutes: Substitutes, tensor: Tensor) -> Tensor:
    return tensor.to(substitutes.get(tensor.dtype, tensor.dtype))


def _require_fit(editor: GraphEditor, substitutes: Substitutes) -> None:
    for node, spec in editor.inputs():
        if (value := editor.state(spec)) is not None and value.dtype in substitutes and node.users:
            cast = _cast(substitutes, value)
            if cast.itemsize > value.itemsize:
                continue
            is_lost = cast != value if value.dtype in INTEGERS else cast.isinf() & value.isfinite()
            if is_lost.any():
                reason = f"it holds values that do not fit {dtype_name(cast.dtype)}"
                raise LoweringError(Obstacle(str(spec.target), None, reason, "Rescale them"))


def _require_no_bits(editor: GraphEditor, substitutes: Substitutes) -> None:
    for node in editor.nodes():
        if node.target in (aten.view.dtype, aten.view_copy.dtype):
            for dtype in substitutes.keys() & _dtypes_around(node):
                reason = f"it needs the bits of {dtype_name(dtype)}, which the target lacks"
                raise LoweringError(Obstacle.at(node, reason, "Use a dtype that the target has"))


def _replace_in_arguments(node: Node, substitutes: Substitutes) -> None:
    """Put the new dtypes into the arguments. int64's limits, as masks use them, become theirs."""
    op: Any = node.target
    named = named_arguments(node)
    dtypes = _dtypes_around(node)
    changes = {n: substitutes.get(v, v) for n, v in named.items() if isinstance(v, torch.dtype)}
    if "dtype" in named and named["dtype"] is None and dtypes and dtypes[0] in substitutes:
        changes["dtype"] = substitutes[dtypes[0]]
    if narrow := substitutes.get(torch.int64):
        limits = torch.iinfo(narrow)
        for name in _NUMBERS:
            number = named.get(name)
            is_whole = type(number) is int and {torch.int64, narrow}.intersection(dtypes)
            if is_whole and abs(number) >= (1 << 63) - 1:  # type: ignore[arg-type]
                changes[name] = limits.max if number > 0 else limits.min  # type: ignore[assignment,operator]
            elif is_whole and not limits.min <= number <= limits.max:  # type: ignore[operator]
                reason = f"the number {number} does not fit {dtype_name(narrow)}"
                raise LoweringError(Obstacle.at(node, reason, "Add int64 to the target's dtypes"))
    for i, each in enumerate(op._schema.arguments):
        if each.name in changes and i < len(node.args):
            node.update_arg(i, changes[each.name])
        elif each.name in changes:
            node.update_kwarg(each.name, changes[each.name])


def replace_dtypes(editor: GraphEditor, substitutes: Substitutes) -> set[Node]:
    """For a functional graph. Returns the nodes that changed.

    A cast follows each op that can only give int64, as `argmax`.
    """
    before = {node: _dtypes_around(node) for node in editor.nodes()}
    for old, new in substitutes.items():
        report_loss(_loss(old, new))
    _require_fit(editor, substitutes)
    _require_no_bits(editor, substitutes)
    editor.convert_inputs(lambda tensor: _cast(substitutes, tensor))
    for node in editor.nodes():
        if node.op == "placeholder" or is_control_flow(node):
            with editor.fake_mode:
                value = node.meta.get("val")
                node.meta["val"] = tree_map_only(Tensor, lambda t: _cast(substitutes, t), value)
        elif node.op == "call_function":
            if isinstance(node.target, torch._ops.OpOverload):
                _replace_in_arguments(node, substitutes)
            _retype(editor, node, substitutes)
        node.meta.pop("tensor_meta", None)
    return {node for node, dtypes in before.items() if dtypes != _dtypes_around(node)}


def replace_missing(editor: GraphEditor, allowed: Collection[torch.dtype]) -> set[Node]:
    """Replaces each real dtype that is not `allowed`. Returns the nodes that changed."""
    present = {dtype for dtype in dtypes_in(editor) if not dtype.is_complex}
    substitutes = substitutes_for(allowed, present)
    return replace_dtypes(editor, substitutes) if substitutes else set()


def replace_floats(editor: GraphEditor, allowed: Collection[torch.dtype]) -> None:
    """Replaces the missing floating-point dtypes early: entries choose limits and steps by them."""
    if substitutes := substitutes_for(allowed, dtypes_in(editor).intersection(FLOATS)):
        functionalize(editor)
        replace_dtypes(editor, substitutes)


def legalize_dtypes(editor: GraphEditor, options: Options) -> None:
    """Replaces each dtype that the target lacks, in inputs, outputs and weights too."""
    assert options.target is not None
    for _ in range(_MOST_ROUNDS):
        if not (changed := replace_missing(editor, options.target.dtypes)):
            break
        legalize_ops(editor, options, changed)


def _retype(editor: GraphEditor, node: Node, substitutes: Substitutes) -> None:
    if not tensors_of(node):
        return
    if node.target is operator.getitem or not node.meta.get("unbacked_bindings"):
        node.meta["val"] = editor.infer(node)
    elif node.target is not aten.nonzero.default:
        with editor.fake_mode:
            node.meta["val"] = tree_map_only(
                Tensor, lambda t: _cast(substitutes, t), node.meta["val"]
            )
    narrow = substitutes.get(getattr(node.meta["val"], "dtype", None))  # type: ignore[arg-type]
    if narrow and any(user.target is not aten._to_copy.default for user in node.users):
        cast = editor.insert(node.next, aten._to_copy.default, node, dtype=narrow)
        node.replace_all_uses_with(cast, lambda user: user is not cast)
