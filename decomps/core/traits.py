"""The traits of a call: the words by which a target tells one call of an op from another.

A backend may take `amax` only with dims, or `scatter_reduce` but not with "mean". A target states
that with traits, such as `dim=[]` and `reduce=mean`.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from metas.checks import INEXACT

_NO_TRAIT = ("layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit")
_SIZES = ("size", "output_size", "split_sizes", "normalized_shape")
NOT_DATA = ("condition", "indices", "index", "mask")
ZERO_DIM, NUMBER = "0-D", "number"
"""The last word of a trait that says: the argument has no dimensions; it is a Python number."""


def has_kind(traits: Iterable[str], kind: str) -> bool:
    """Whether one of `traits` says `kind` of some argument."""
    return any(trait.rpartition(" ")[2] == kind for trait in traits)


def call_with(op: OpOverload, named: Mapping[str, Any]) -> Any:
    """The inverse of `schemas.bind`. Trailing defaults are left out, as in a traced call."""
    schema = op._schema.arguments

    def is_default(each: Any) -> bool:
        value, default = named.get(each.name, each.default_value), each.default_value
        is_plain = not isinstance(value, Tensor | list | tuple) and type(value) is type(default)
        return each.has_default_value() and is_plain and value == default

    positional = [each for each in schema if not each.kwarg_only]
    while positional and is_default(positional[-1]):
        positional.pop()
    options = {a.name: named[a.name] for a in schema if a.kwarg_only and not is_default(a)}
    return op(*(named.get(a.name, a.default_value) for a in positional), **options)


def tensors_of(named: Mapping[str, Any]) -> Iterator[tuple[str, Tensor]]:
    for name, value in named.items():
        for item in value if isinstance(value, list | tuple) else (value,):
            if isinstance(item, Tensor):
                yield name, item


def dtype_of(named: Mapping[str, Any]) -> torch.dtype | None:
    """That of the first tensor that holds data; for a factory, that of its result."""
    for name, tensor in tensors_of(named):
        if name not in NOT_DATA:
            return tensor.dtype
    if named.get("dtype") is not None or "dtype" not in named:
        return named.get("dtype")
    numbers = [named[name] for name in ("fill_value", "start", "end", "step", "n") if name in named]
    if numbers and all(isinstance(number, bool) for number in numbers):
        return torch.bool
    is_whole = numbers and all(isinstance(number, int | torch.SymInt) for number in numbers)
    return torch.int64 if is_whole else torch.get_default_dtype()


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_empty(tensor: Tensor) -> bool:
    return any(isinstance(size, int) and size == 0 for size in tensor.shape)


def same_sizes(sizes: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whether they are equal as expressions. This is quick, and puts no guard on a symbol."""
    first, second = ([n if isinstance(n, int) else n.node.expr for n in s] for s in (sizes, others))
    return first == second


def _kind(number: Any) -> str:
    if not isinstance(number, int | float):
        return "complex" if isinstance(number, complex) else "symbolic"
    if not math.isfinite(number):
        return "not finite"
    if number in (0, 1, 2):
        return str(int(number))
    if abs(number) <= 1e-8:
        return "tiny"
    return "negative" if number < 0 else "fractional" if number % 1 else "above 2"


def _of_tensor(tensor: Tensor, dtype: torch.dtype | None) -> Iterator[str]:
    yield f"{tensor.ndim}-D"
    if tensor.dtype != dtype or tensor.dtype not in INEXACT:
        yield dtype_name(tensor.dtype)
    if not all(isinstance(size, int) for size in tensor.shape):
        yield "symbolic"


def _of_list(name: str, items: Sequence[Any], dtype: torch.dtype | None) -> Iterator[str]:
    yield f"{name} of {len(items)}" if items else f"{name}=[]"
    for item in items:
        if isinstance(item, Tensor):
            yield from (f"{name} has {word}" for word in _of_tensor(item, dtype))
        elif item is None or isinstance(item, bool):
            yield f"{name} has {item}"
        elif name not in _SIZES or _kind(item) in ("symbolic", "negative"):
            yield f"{name} has {_kind(item)}"


def traits(op: OpOverload, named: Mapping[str, Any]) -> frozenset[str]:
    """The traits of a call, but for its dtype."""
    found: list[str] = []
    dtype, first = dtype_of(named), next((t for _, t in tensors_of(named)), None)
    for each in op._schema.arguments:
        name, value = each.name, named[each.name]
        if name in _NO_TRAIT:
            continue
        if isinstance(value, Tensor):
            words = set(_of_tensor(value, dtype))
            words -= {dtype_name(dtype)} if dtype and name not in NOT_DATA else set()
            if first is not None and not same_sizes(value.shape, first.shape):
                words.add("of another shape")
            found += (f"{name} {word}" for word in words)
        elif isinstance(value, list | tuple):
            found += _of_list(name, value, None)
        elif isinstance(value, torch.dtype):
            found += [f"{name}={dtype_name(value)}"] if first is not None else []
        elif value is None or isinstance(value, bool | str):
            found.append(f"{name}={value}")
        else:
            kind = _kind(value)
            found.append(f"{name}={kind}" if kind.isdigit() else f"{name} {kind}")
        if isinstance(each.type, torch.OptionalType) and value is not None:
            found.append(f"{name} given")
        if str(each.type) == "Tensor" and not isinstance(value, Tensor):
            found.append(f"{name} {NUMBER}")
    return frozenset(found)
