"""Keeping the sign of a zero where it decides a result, as it does in `1 / x` and `atan2`."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from decomps.blocks.signs import is_negative
from decomps.ir import GraphEditor, op_name

SUMS = ("sum", "mean", "cumsum", "avg_pool1d", "avg_pool2d", "avg_pool3d")
_READERS = {"reciprocal": [0], "rsqrt": [0], "div": [1], "pow": [0], "atan2": [0, 1]}
"""The operands whose zeros give another result with the other sign."""
_WITHOUT_NEGATIVE_ZEROS = """abs exp cos cosh acos log log2 sigmoid softplus softmax _softmax var
    log_softmax _log_softmax arange full full_like scalar_tensor
    mm bmm addmm matmul linear conv1d conv2d conv3d convolution"""
"""In the sums of products, eager's own sign depends on the library that adds them up."""
_GIVES_NEGATIVE_ZERO: dict[str, Callable[..., Any]] = {
    **dict.fromkeys((*SUMS, "add"), lambda *_: False),
    **dict.fromkeys(("trunc", "erf"), is_negative),
    **dict.fromkeys(("relu", "hardtanh"), lambda x, *_: (x == 0) & is_negative(x)),
    "neg": lambda x: ~is_negative(x),
    "where": lambda mask, x, other: (mask & is_negative(x)) | (~mask & is_negative(other)),
}
"""For each op, a function of its arguments: whether a result that is zero has a minus sign."""


def _may_give_negative_zero(node: Any) -> bool:
    if not isinstance(node, Node) or (name := op_name(node)) in _WITHOUT_NEGATIVE_ZEROS.split():
        return False
    if name in (*SUMS, "_to_copy", "clone", "sqrt") or getattr(node.target, "is_view", False):
        return _may_give_negative_zero(node.args[0])
    if name in ("add", "sub", "pow") and isinstance(number := node.args[1], int | float):
        return number % 2 != 0 if name == "pow" else number == 0
    values = tree_leaves(node.meta.get("val"))
    return any(isinstance(each, Tensor) and each.is_floating_point() for each in values)


def _may_lose_the_sign(node: Node) -> bool:
    if op_name(node) == "add":  # only where the converter drops `+ 0`
        return isinstance(node.args[1], int | float) and node.args[1] == 0
    if op_name(node) == "where":
        return _may_give_negative_zero(node.args[1])
    return op_name(node) == "neg" or _may_give_negative_zero(node.args[0])


def _read_operands(node: Node) -> list[Any]:
    exponent = node.args[1] if op_name(node) == "pow" else None
    is_harmless = isinstance(exponent, int | float) and exponent >= 0
    return [] if is_harmless else [node.args[i] for i in _READERS.get(op_name(node), ())]


def _with_signed_zeros(rule: Callable[..., Any], result: Tensor, *args: Any) -> Tensor:
    """No branch of a `where` holds a negative zero here: a kernel may lose that too."""
    is_zero = result == 0
    sign = 1 - 2 * (is_zero & rule(*args)).to(result.dtype)
    return torch.where(is_zero, 0, result) * sign


def keep_signed_zeros(editor: GraphEditor, ops: Collection[str]) -> None:
    """Restores the sign of the zeros that `ops` give, if a later op reads it.

    `ops` names those that the runtime, or its converter, computes without regard to that sign.
    """
    read = set[Node]()
    for node in reversed(editor.nodes()):
        read.update(filter(_may_give_negative_zero, _read_operands(node)))
        if node not in read:
            continue
        if op_name(node) not in SUMS:
            read.update(filter(_may_give_negative_zero, node.all_input_nodes))
        if op_name(node) in ops and _may_lose_the_sign(node):
            users, rule = set(node.users), _GIVES_NEGATIVE_ZERO[op_name(node)]
            restore = functools.partial(_with_signed_zeros, rule)
            signed = editor.trace(node.next, restore, node, *node.args)
            node.replace_all_uses_with(signed, users.__contains__)
