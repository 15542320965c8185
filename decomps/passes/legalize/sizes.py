"""Arithmetic on dynamic sizes, in the few forms that every converter computes as Python does.

Those are sums, products, and the floor division of a number that is not negative by a positive one.
"""

import math
import operator
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from decomps.core.target import Target
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import op_name

aten = torch.ops.aten
_BEYOND_ANY_SIZE = 2**40
_ROUNDINGS = (math.floor, math.ceil, math.trunc, torch.sym_int)
_TAKE_TENSORS = ("add", "sub", "mul", "div", "pow", "eq", "ne", "lt", "le", "gt", "ge")
_ON_TENSORS: dict[Any, Any] = {
    **{each: each for each in (operator.add, operator.sub, operator.mul, operator.neg)},
    **{each: each for each in (operator.eq, operator.ne, operator.lt, operator.le)},
    **{each: each for each in (operator.gt, operator.ge, operator.and_, operator.or_)},
    **{each: each for each in (operator.truediv, operator.pow, operator.abs)},
    torch.sym_not: torch.logical_not,
    torch.sym_float: torch.positive,
    torch._sym_sqrt: torch.sqrt,  # type: ignore[attr-defined]
}


def _value(number: Any) -> Any:
    return number.meta["val"] if isinstance(number, Node) else number


def _is_whole(number: Any) -> bool:
    return isinstance(_value(number), int | torch.SymInt)


def _is_at_least(number: Any, least: int) -> bool:
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(_value(number) >= least)


class _Arithmetic:
    """Inserts operations on whole numbers in front of a node."""

    def __init__(self, editor: GraphEditor, before: Node, target: Target) -> None:
        self.editor, self.before, self.target = editor, before, target

    def __call__(self, op: Any, *args: Any) -> Any:
        if not any(isinstance(each, Node) for each in args):
            return op(*args)
        return self.editor.insert(self.before, op, *args)

    def negated(self, a: Any) -> Any:
        return self(operator.mul, a, -1)

    def floordiv(self, a: Any, b: Any) -> Any:
        if _is_at_least(-_value(b), 1):
            a, b = self.negated(a), self.negated(b)
        if _is_at_least(a, 0) or not _is_at_least(b, 0):
            return self(operator.floordiv, a, b)
        shifted = self(operator.add, a, self(operator.mul, b, _BEYOND_ANY_SIZE >> 10))
        return self(operator.sub, self(operator.floordiv, shifted, b), _BEYOND_ANY_SIZE >> 10)

    def mod(self, a: Any, b: Any) -> Any:
        if "mod" in self.target.size_ops and _is_at_least(b, 0):
            if not _is_at_least(a, 0):
                a = self(operator.add, a, self(operator.mul, b, _BEYOND_ANY_SIZE >> 10))
            return self(operator.mod, a, b)
        return self(operator.sub, a, self(operator.mul, self.floordiv(a, b), b))

    def positive_part(self, a: Any) -> Any:
        is_positive = self(
            operator.floordiv, self(operator.add, a, _BEYOND_ANY_SIZE), _BEYOND_ANY_SIZE
        )
        return self(operator.mul, a, is_positive)

    def fraction(self, number: Any) -> tuple[Any, Any] | None:
        """A numerator and a denominator, if Python's float for the number is as good as exact."""
        if _is_whole(number):
            return number, 1
        if isinstance(number, float):
            exact = Fraction(number)
            return (exact.numerator, exact.denominator) if exact.denominator <= 1024 else None
        if number.target is torch.sym_float:
            return self.fraction(number.args[0])
        if number.target not in (operator.mul, operator.truediv):
            return None
        if (left := self.fraction(number.args[0])) and (right := self.fraction(number.args[1])):
            right = right if number.target is operator.mul else right[::-1]
            return self(operator.mul, left[0], right[0]), self(operator.mul, left[1], right[1])
        return None

    def rewritten(self, node: Node) -> Any:
        """What replaces the node, or None if it may stay."""
        op: Any = node.target
        if op in _ROUNDINGS and (parts := self.fraction(node.args[0])):
            if op is math.ceil:
                return self.negated(self.floordiv(self.negated(parts[0]), parts[1]))
            is_floor = op is math.floor or all(_is_at_least(each, 0) for each in parts)
            return self.floordiv(*parts) if is_floor else None
        if not all(map(_is_whole, node.args)):
            return None
        if op in (operator.floordiv, operator.mod):
            return getattr(self, op.__name__)(*node.args)
        if op is operator.neg:
            return self.negated(node.args[0])
        if op is operator.pow and node.args[1] in (2, 3):
            square = self(operator.mul, node.args[0], node.args[0])
            return square if node.args[1] == 2 else self(operator.mul, square, node.args[0])
        if op in (operator.abs, abs):
            doubled = self(operator.mul, self.positive_part(node.args[0]), 2)
            return self(operator.sub, doubled, node.args[0])
        if op in (torch.sym_max, torch.sym_min) and op.__name__ not in self.target.size_ops:
            a, b = node.args
            excess = self.positive_part(self(operator.sub, a, b))
            return self(*((operator.add, b) if op is torch.sym_max else (operator.sub, a)), excess)
        return None


def as_tensor(editor: GraphEditor, before: Node, number: Any, dtype: torch.dtype) -> Any:
    """A 0-D tensor for a dynamic number. Floats and conditions are computed on tensors.

    `dtype` is that for floats.
    """
    if not isinstance(number, Node) or isinstance(number.meta["val"], Tensor):
        return number
    if number.target is aten._local_scalar_dense.default:
        return editor.trace(before, lambda tensor: tensor.reshape(()), number.args[0])
    if _is_whole(number) or number.target not in _ON_TENSORS:
        own = torch.int64 if _is_whole(number) else dtype
        return editor.trace(before, lambda n: torch.scalar_tensor(n, dtype=own), number)
    is_float = isinstance(number.meta["val"], torch.SymFloat)

    def compute(*operands: Any) -> Tensor:
        cast = (t.to(dtype) if is_float and isinstance(t, Tensor) else t for t in operands)
        return _ON_TENSORS[number.target](*cast)

    return editor.trace(
        before, compute, *(as_tensor(editor, before, a, dtype) for a in number.args)
    )


def _take_float_as_tensor(editor: GraphEditor, node: Node) -> None:
    op: Any = node.target
    number = node.args[1] if len(node.args) > 1 else None
    if op_name(node) in _TAKE_TENSORS and isinstance(_value(number), torch.SymFloat):
        dtype = torch.promote_types(_value(node.args[0]).dtype, torch.float32)
        node.update_arg(1, as_tensor(editor, node, number, dtype))
        editor.retrace(node, op.overloadpacket)


def legalize_sizes(editor: GraphEditor, target: Target) -> None:
    """Rewrites the arithmetic on sizes that a converter would refuse, or round otherwise."""
    for node in editor.nodes():
        if node.op != "call_function":
            continue
        if not isinstance(node.meta.get("val"), torch.SymInt):
            _take_float_as_tensor(editor, node)
        elif (result := _Arithmetic(editor, node, target).rewritten(node)) is not None:
            editor.replace(node, result)
