"""Which calls in Dynamo's graph treat each row on its own, and their forms for unpadded rows."""

import dataclasses
import math
import operator
import string
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.multiprocessing.reductions import StorageWeakRef

from decomps.core.randomness import is_random
from decomps.inductor.codegen import stock
from decomps.inductor.unpadding import ops
from metas.checks import Size, guard_or_false

Call = tuple[Any, ...]
"""A function and its arguments."""

_ARITHMETIC = {
    *("add", "sub", "mul", "truediv", "neg", "pow", "and_", "or_", "invert"),
    *("eq", "ne", "lt", "le", "gt", "ge", "where", "masked_fill"),
    *("relu", "silu", "gelu", "elu", "leaky_relu", "softplus"),
}
_CONVERSIONS = {"to", "float", "bfloat16", "contiguous", "clone", "detach"}
_PERMUTATIONS = {"transpose", "permute", "movedim", "swapaxes", "mT"}


@dataclasses.dataclass(frozen=True)
class Rule:
    operands: dict[Node, tuple[int, int]]
    """The operands to unpad, each with the rank that it broadcasts to and its padded axis."""
    instead: Callable[[dict[Node, Node], Node, Node], Call] | None = None
    """Makes the new call, if it differs, from the unpadded operands, their count and places."""
    multiplies: bool = False


def example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else node


def are_equal(*pairs: tuple[Size, Size]) -> bool:
    """Whether each pair is equal for all inputs. Sizes that are equal by chance get no guard."""
    return all(statically_known_true(a == b) for a, b in pairs)


def tensor_inputs(node: Node) -> list[Node]:
    return [each for each in node.all_input_nodes if isinstance(example(each), Tensor)]


def shares_memory(a: Node, b: Node) -> bool:
    tensors = example(a), example(b)
    is_dense = all(tensor.layout == torch.strided for tensor in tensors)
    return is_dense and len({StorageWeakRef(tensor.untyped_storage()) for tensor in tensors}) == 1


def is_alias(node: Node) -> bool:
    return any(shares_memory(node, each) for each in tensor_inputs(node))


def argument(node: Node, position: int, name: str, default: Any = None) -> Any:
    return node.args[position] if position < len(node.args) else node.kwargs.get(name, default)


def _name(node: Node) -> str:
    """The name of torch's own function, method or property. A user's function gets none."""
    if node.op == "call_method":
        return str(node.target)
    if node.target is getattr:
        return str(node.args[1])
    name = getattr(node.target, "__name__", "")
    return name if any(getattr(m, name, None) is node.target for m in (torch, F, operator)) else ""


def _is_pointwise(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    if name.endswith("_") or not isinstance(packet, torch._ops.OpOverloadPacket):
        return False
    overloads = [getattr(packet, overload) for overload in packet.overloads()]
    is_pointwise = any(torch.Tag.pointwise in op.tags for op in overloads)
    return is_pointwise and not any(map(is_random, overloads))


def _pointwise(node: Node, axis: int) -> Rule:
    rank = example(node).ndim

    def varies(operand: Node) -> bool:
        shape = [1] * (rank - example(operand).ndim) + [*example(operand).shape]
        return not all(guard_or_false(shape[dim] == 1) for dim in (0, axis))

    return Rule(dict.fromkeys(filter(varies, tensor_inputs(node)), (rank, axis)))


def _permuted_axis(node: Node, axis: int) -> int | None:
    rank = example(node).ndim
    probe = torch.empty([2 + dim for dim in range(rank)], device="meta")
    if len(node.all_input_nodes) > 1:
        return None
    function = getattr(Tensor, str(node.target)) if node.op == "call_method" else node.target
    sizes = function(probe, *node.args[1:], **node.kwargs).shape  # type: ignore[operator]
    return sizes[axis] - 2 if sizes[0] == 2 else None


def _reshaped_axis(before: Tensor, after: Tensor, axis: int) -> int | None:
    """The dimension that becomes `axis`, if both it and the batch stay whole."""

    def is_it(dim: int) -> bool:
        pairs = [(before.shape[0], after.shape[0]), (before.shape[dim], after.shape[axis])]
        pairs.append((math.prod(before.shape[1:dim]), math.prod(after.shape[1:axis])))
        return are_equal(*pairs)

    return next(filter(is_it, range(1, before.ndim)), None) if before.dtype == after.dtype else None


def _reshaping(node: Node, name: str, source: Node, axis: int) -> Rule | None:
    before = example(source)
    if (dim := _reshaped_axis(before, example(node), axis)) is None:
        return None
    operands = {source: (before.ndim, dim)}
    if name in ("flatten", "unsqueeze"):
        return Rule(operands)
    if name == "unflatten":
        split = argument(node, 1, "dim")
        return Rule(operands) if split % before.ndim not in (0, dim) else None
    sizes: Any = node.args[1] if len(node.args) == 2 else node.args[1:]
    if not isinstance(sizes, tuple | list) or len(sizes) != example(node).ndim:
        return None
    rest = [*sizes[1:axis], 1, *sizes[axis + 1 :]]
    return Rule(operands, lambda rows, count, _: (torch.reshape, rows[source], [count, *rest]))


def is_row_by_matrix(equation: str, left: Tensor, right: Tensor, axis: int) -> bool:
    """Whether an einsum multiplies each row of `left` with matrices of its own batch."""
    terms = equation.replace("->", ",").split(",")
    if "->" not in equation or len(terms) != 3 or "." in equation or not all(terms):
        return False
    first, second, result = terms
    if any(len(set(term)) < len(term) or term[0] != result[0] for term in terms):
        return False
    if set(first) - set(second) != {result[axis]} or not set(second) <= {*first, *result}:
        return False
    shared = set(first) & set(second)
    return are_equal(*((left.shape[first.index(c)], right.shape[second.index(c)]) for c in shared))


def _product(node: Node, equation: str, left: Any, right: Any, axis: int) -> Rule | None:
    dtype = example(node).dtype
    if left is right or dtype not in (torch.float32, torch.bfloat16):
        return None
    if not is_row_by_matrix(equation, example(left), example(right), axis):
        return None
    dim = equation.index(equation.partition("->")[2][axis])
    return Rule(
        {left: (example(left).ndim, dim)},
        lambda rows, _, places: (
            *(ops.einsum_of_rows, rows[left], right),
            *(equation, axis, dtype, places),
        ),
        multiplies=True,
    )


def _matmul(node: Node, axis: int) -> Rule | None:
    rank, left, right = example(node).ndim, node.args[0], node.args[1]
    if example(left).ndim != rank or axis == rank - 1:
        return None
    if example(right).ndim == 2:
        return Rule({left: (rank, axis)})  # type: ignore[dict-item]
    batch = string.ascii_uppercase[: rank - 2]
    equation = f"{batch}ik,{batch}kj->{batch}ij"
    return _product(node, equation, left, right, axis) if example(right).ndim == rank else None


def _of_one_tensor(node: Node, name: str, source: Node, axis: int) -> Rule | None:
    rank = example(node).ndim
    same = Rule({source: (rank, axis)})
    if name in _CONVERSIONS:
        is_plain = len(tensor_inputs(node)) == 1 and example(source).is_cpu
        return same if is_plain else None
    if name == "dropout":
        is_plain = node.target is F.dropout and not argument(node, 3, "inplace")
        return same if is_plain and not stock.draws_like_eager() else None
    if name in ("softmax", "log_softmax"):
        dim = argument(node, 1, "dim")
        return same if isinstance(dim, int) and dim % rank not in (0, axis) else None
    if name in ("layer_norm", "rms_norm"):
        normalised = example(argument(node, 1, "normalized_shape"))
        return (
            same if isinstance(normalised, tuple | list) and axis < rank - len(normalised) else None
        )
    if name == "linear":
        is_plain = all(example(each).ndim < 3 for each in tensor_inputs(node)[1:])
        return same if is_plain and axis < rank - 1 and example(source).ndim == rank else None
    if name in ("tril", "triu") and axis == rank - 2:
        options = (name == "tril", argument(node, 1, "diagonal", 0))
        return Rule(same.operands, lambda rows, _, at: (ops.triangle, rows[source], *options, at))
    if name in _PERMUTATIONS and (dim := _permuted_axis(node, axis)) is not None:
        return Rule({source: (rank, dim)})
    if name in ("view", "reshape", "flatten", "unflatten", "unsqueeze"):
        return _reshaping(node, name, source, axis)
    return None


def rule_for(node: Node, axis: int) -> Rule | None:
    """How to make the rows of `node`, whose positions run along `axis`."""
    name = _name(node)
    if not name or not node.args or "out" in node.kwargs:
        return None
    if name == "einsum":
        equation, *operands = node.args
        pair = operands[0] if isinstance(operands[0], tuple | list) else operands
        is_plain = isinstance(equation, str) and len(pair) == 2
        return _product(node, str(equation).replace(" ", ""), *pair, axis) if is_plain else None  # type: ignore[call-arg]
    if name in ("matmul", "bmm"):
        return _matmul(node, axis) if len(node.args) == 2 and not node.kwargs else None
    if name not in _CONVERSIONS and (name in _ARITHMETIC or _is_pointwise(name)):
        return None if is_alias(node) else _pointwise(node, axis)
    source = node.args[0]
    return _of_one_tensor(node, name, source, axis) if isinstance(source, Node) else None
