"""Canonical and other equivalent forms of a call.

Each function makes the equivalent call, or returns NotImplemented where it does not apply.
"""

import ctypes
import functools
import math
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only

from decomps.blocks.precision import wrapped
from decomps.core import context
from decomps.core.target import Target
from decomps.core.traits import NOT_DATA, call_with, dtype_of, is_empty, tensors_of
from metas.checks import HALVES, INEXACT, INTEGERS, guard_or_false, per_axis
from metas.outputs import infer_outputs
from metas.schemas import unbind

aten = torch.ops.aten
Named = Mapping[str, Any]

_DIMS = ("dim", "dims", "dim0", "dim1", "dim2")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_LOGIC = ("logical_not", "logical_and", "logical_or", "logical_xor", "any")
_UNPROMOTED = ("clone", "isnan", "isinf", "masked_fill", "copy", "_to_copy")
_UNTAGGED_POINTWISE = ("where", "floor_divide")
_ACCUMULATING = ("sum", "prod", "cumsum", "mean")
_OVER_ALL_BY_DEFAULT = ("sum", "mean", "amax", "amin", "var")
_SCATTERS = ("scatter", "scatter_add", "scatter_reduce")
_AT_POSITIONS = (
    aten.slice.Tensor,
    aten.slice_scatter.default,
    aten.select.int,
    aten.select_scatter.default,
)
_PER_AXIS = ("kernel_size", "stride", "padding", "dilation", "output_padding")
_WRITES = (*_SCATTERS, "index_put", "slice_scatter", "masked_scatter")
_IDENTITY_ON_INTEGERS = ("floor", "ceil", "round", "trunc")
_OPERANDS = ("self", "other", "exponent")
_TENSOR_OVERLOADS = {
    "Scalar": "Tensor",
    "Scalar_mode": "Tensor_mode",
    "Tensor_Scalar": "Tensor_Tensor",
}


def expected(op: OpOverload, named: Named) -> Any:
    """The results of the call, without data. This also refuses a call that is not valid."""
    with context.using(infers_outputs=True):
        return infer_outputs(op, *unbind(op, named))[0]


def _cast(named: Named, dtype: torch.dtype, only: torch.dtype | None = None) -> dict[str, Any]:
    """The arguments that hold data, or those of them that have the dtype `only`, in `dtype`."""

    def cast(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [cast(item) for item in value]
        is_meant = isinstance(value, Tensor) and only in (None, value.dtype)
        return value.to(dtype) if is_meant else value

    return {name: value if name in NOT_DATA else cast(value) for name, value in named.items()}


def _canonical_dims(op: OpOverload, named: Named) -> Any:
    """Dimensions are listed, and counted from the front; so are positions along them."""
    first = next((tensor for _, tensor in tensors_of(named)), None)
    if first is None:
        return NotImplemented
    rank = max(first.ndim + (op is aten.unsqueeze.default), 1)
    changes: dict[str, Any] = {}
    for name in _DIMS:
        value = named.get(name, ())
        if isinstance(value, int) and -rank <= value < 0:
            changes[name] = value + rank
        elif isinstance(value, list | tuple) and any(-rank <= d < 0 for d in value):
            changes[name] = [d + rank if -rank <= d < 0 else d for d in value]
    is_total = named.get("dim", 0) is None and op is aten.any.dims
    is_total |= op._opname in _OVER_ALL_BY_DEFAULT and named.get("dim", 0) in (None, [], ())
    if is_total and first.ndim:
        changes["dim"] = list(range(first.ndim))
    if op in _AT_POSITIONS and not changes:
        changes = _canonical_positions(named, first.shape[named["dim"]])
    return call_with(op, {**named, **changes}) if changes else NotImplemented


def _canonical_positions(named: Named, size: Any) -> dict[str, Any]:
    if not isinstance(size, int):
        return {}
    if "index" in named:
        is_from_end = isinstance(index := named["index"], int) and -size <= index < 0
        return {"index": index + size} if is_from_end else {}
    ends = named["start"], named["end"]
    if not all(isinstance(end, int | None) for end in ends):
        return {}
    start, end, _ = slice(*ends).indices(size)
    plain = start, max(start, end)
    return {} if plain == ends else dict(zip(("start", "end"), plain, strict=True))


def _canonical_windows(op: OpOverload, named: Named) -> Any:
    """A convolution or a pooling has a batch, and each of its options once for every axis."""
    image, weight = named.get("input", named.get("self")), named.get("weight")
    pooled = re.fullmatch(r"(?:avg|max)_pool([123])d(?:_with_indices)?", op._opname)
    if not (pooled or op._opname.startswith("conv")) or image is None:
        return NotImplemented
    axes = int(pooled[1]) if pooled else weight.ndim - 2  # type: ignore[union-attr]
    if image.ndim == axes + 1:
        result = call_with(op, {**named, "self" if pooled else "input": image[None]})
        return tree_map_only(Tensor, lambda each: each[0], result)
    given = {name: named[name] for name in _PER_AXIS if name in named}
    plain = {
        name: list(per_axis(value or named["kernel_size"], axes)) for name, value in given.items()
    }
    is_plain = all(len(value) == len(plain[name]) for name, value in given.items())
    return NotImplemented if is_plain else call_with(op, {**named, **plain})


def _without_empty_operands(op: OpOverload, named: Named) -> Any:
    if op is aten.cat.default:
        parts = [each for each in named["tensors"] if not is_empty(each)]
        if parts and len(parts) < len(named["tensors"]):
            return op(parts, named["dim"]).to(expected(op, named).dtype)
    elif op._opname in _WRITES and any(is_empty(t) for _, t in tensors_of(named)):
        return named["self"].clone()
    return NotImplemented


def _with_source_cast(op: OpOverload, named: Named) -> Any:
    is_copy = op in (aten.slice_scatter.default, aten.select_scatter.default)
    if is_copy and named["src"].dtype != named["self"].dtype:
        return call_with(op, {**named, "src": named["src"].to(named["self"].dtype)})
    return NotImplemented


def _canonical_indices(op: OpOverload, named: Named, target: Target) -> Any:
    """Indices are int64, and a scatter's source has the shape of its index."""
    index, source = named.get("index"), named.get("src")
    if op._opname in _SCATTERS and isinstance(source, Tensor) and isinstance(index, Tensor):
        sizes = zip(index.shape, source.shape, strict=False)
        if index.ndim == source.ndim and any(guard_or_false(a < b) for a, b in sizes):
            return call_with(op, {**named, "src": source[tuple(map(slice, index.shape))]})
    narrow = [n for n, t in tensors_of(named) if n in NOT_DATA and t.dtype == torch.int32]
    if not narrow or torch.int64 not in target.dtypes:
        return NotImplemented

    def widen(tensor: Tensor) -> Tensor:
        return tensor.long() if tensor.dtype == torch.int32 else tensor

    return call_with(op, {**named, **{n: tree_map_only(Tensor, widen, named[n]) for n in narrow}})


def _computing_dtype(op: OpOverload, named: Named, target: Target) -> torch.dtype | None:
    """The dtype to which the kernel casts the operands, if they may need casting."""
    name = op._opname
    dtypes = {t.dtype for n, t in tensors_of(named) if n not in NOT_DATA}
    if name in _LOGIC:
        return torch.bool if dtypes != {torch.uint8} or name != "any" else None
    is_plain = len(dtypes) == 1 and dtypes.issubset(INEXACT) and named.get("dtype") is None
    is_promoting = torch.Tag.pointwise in op.tags or name in (
        *_ACCUMULATING,
        *_UNTAGGED_POINTWISE,
        "cat",
    )
    if is_plain or not dtypes or not is_promoting or name in _UNPROMOTED:
        return None
    if name in _COMPARISONS:
        return torch.result_type(named["self"], named["other"])
    return dtype if (dtype := expected(op, named).dtype) in target.dtypes else None


def _with_one_dtype(op: OpOverload, named: Named, target: Target) -> Any:
    """Type promotion becomes explicit casts, and `alpha` an explicit product."""
    name, dtype = op._opname, _computing_dtype(op, named, target)
    dtypes = {t.dtype for n, t in tensors_of(named) if n not in NOT_DATA}
    if dtype is not None and dtypes != {dtype}:
        # A wider number, held in a 0-D tensor, might not fit 16 bits.
        if dtype in HALVES and name in ("mul", "div") and dtypes & {torch.float32, torch.float64}:
            return call_with(op, _cast(named, torch.float32)).to(dtype)
        return call_with(op, _cast(named, dtype))
    if name in _ACCUMULATING and dtype is not None and named.get("dtype") is not None:
        if dtype in (*INEXACT, torch.int64):
            return call_with(op, {**named, "dtype": None})
        if torch.int64 in target.dtypes:
            return call_with(op, {**named, "dtype": None}).to(dtype)
    if name in _IDENTITY_ON_INTEGERS and dtypes.isdisjoint(INEXACT):
        return named["self"].clone()
    if name in ("add", "sub") and named["alpha"] != 1:
        alpha = bool(named["alpha"]) if dtype == torch.bool else named["alpha"]
        return op(named["self"], named["other"] * alpha)
    return _canonical_numbers(op, named)


def _rounded(number: float, dtype: Any) -> float:
    """To `dtype`, as eager does before it compares. A runtime may compare in float32."""
    if not math.isfinite(number):
        return number
    limits = torch.finfo(dtype)
    step = limits.eps * max(2.0 ** (math.frexp(number)[1] - 1), limits.tiny)
    near: float = round(number / step) * step
    return near if abs(near) <= limits.max else math.copysign(math.inf, number)


def _canonical_numbers(op: OpOverload, named: Named) -> Any:
    """A boolean beside numbers is an integer, and the limits of a float tensor are floats."""
    dtype, changes = dtype_of(named), dict[str, Any]()
    if op is aten.pow.Tensor_Scalar and dtype in INTEGERS and type(named["exponent"]) is int:
        x, n = named["self"], named["exponent"]
        if n > 0:  # by squaring: a kernel that computes in floats would round
            return x.clone() if n == 1 else x * x ** (n - 1) if n % 2 else (x * x) ** (n // 2)
    for name, value in named.items():
        if (
            type(value) is bool
            and name in (*_OPERANDS, "start", "end", "step")
            and dtype != torch.bool
        ):
            changes[name] = int(value)
        elif type(value) in (int, bool) and name in ("min", "max") and dtype in INEXACT:
            changes[name] = float(value)
        elif type(value) is int and name in ("min", "max") and dtype == torch.uint8 and value < 0:
            changes[name] = value % 256
        elif type(value) in (int, float) and name == "value" and dtype == torch.bool:
            changes[name] = bool(value)
        elif type(value) in (int, float) and op._opname in _COMPARISONS and dtype in HALVES:
            changes |= {name: near} if abs((near := _rounded(value, dtype)) - value) > 0 else {}
    return call_with(op, {**named, **changes}) if changes else NotImplemented


def _needs_a_tensor(op: OpOverload, number: Any, dtype: torch.dtype | None) -> bool:
    """Converters round a number to float32, and take a dynamic one only in plain arithmetic."""
    if isinstance(number, torch.SymInt | torch.SymFloat):
        return op._opname in ("remainder", "fmod", "pow", "clamp", "scatter")
    is_double = dtype == torch.float64 and type(number) in (int, float)
    return is_double and abs(ctypes.c_float(number).value - number) > 0


def _with_tensors_for_numbers(op: OpOverload, named: Named, target: Target) -> Any:
    x: Any = named.get("self")
    numbers = [named.get(name) for name in (*_OPERANDS, "min", "max", "value")]
    if not any(_needs_a_tensor(op, each, dtype_of(named)) for each in numbers):
        return NotImplemented
    if op is aten.clamp.default:
        x = x if named["min"] is None else x.maximum(wrapped(named["min"], x.dtype, x))
        return x if named["max"] is None else x.minimum(wrapped(named["max"], x.dtype, x))
    if op is aten.masked_fill.Scalar:
        return wrapped(named["value"], x.dtype, x).where(named["mask"], x)
    if op is aten.scatter.value:
        source = x.new_full(named["index"].shape, named["value"])
        return x.scatter(named["dim"], named["index"], source)
    is_dynamic = any(isinstance(each, torch.SymInt | torch.SymFloat) for each in numbers)
    is_possible = is_dynamic or (tensor_overload(op) or op) in target.ops
    return with_tensors(op, named) if is_possible else NotImplemented


def _without_redundant_arguments(op: OpOverload, named: Named) -> Any:
    """`squeeze` names only dimensions that go. A number comes second, or in a tensor."""
    first: Any = named.get("self")
    if (
        op is aten._to_copy.default
        and named["non_blocking"]
        and named["device"] in (None, first.device)
    ):
        return call_with(op, {**named, "non_blocking": False})
    if op in (aten.squeeze.dim, aten.squeeze.dims):
        dims = [named["dim"]] if op is aten.squeeze.dim else named["dim"]
        shape = expected(op, named).shape
        return (
            first.view(shape)
            if not dims or first.ndim - len(shape) != len(dims)
            else NotImplemented
        )
    is_number = isinstance(first, int | float | torch.SymInt | torch.SymFloat)
    if op._overloadname.startswith("Tensor") and is_number:
        return with_tensors(op, named)
    if op is aten.addmm.default and named["alpha"] == 0 and first.dtype not in HALVES:
        # BLAS skips the product, and any NaN in it.
        scaled = first * named["beta"] if named["beta"] else torch.zeros_like(first)
        return scaled.expand(expected(op, named).shape).clone()
    if op is aten.flip.default and first.ndim == 0:
        return first.clone()
    if "dim" in named and isinstance(first, Tensor) and first.ndim == 0:
        return with_a_dimension(op, named)
    return NotImplemented


def canonicalize(op: OpOverload, named: Named, target: Target) -> Any:
    """The form of the call that every target gets, so that none need handle the others."""
    steps = [_without_empty_operands, _canonical_dims, _canonical_windows]
    if aten._to_copy.default in target.ops:
        steps += [_with_source_cast]
        later = _with_one_dtype, _canonical_indices, _with_tensors_for_numbers
        steps += [functools.partial(step, target=target) for step in later]
    results = (step(op, named) for step in (*steps, _without_redundant_arguments))
    return next((result for result in results if result is not NotImplemented), NotImplemented)


def in_dtype(op: OpOverload, named: Named, dtype: torch.dtype) -> Any:
    """The call in another dtype. The caller casts the results back."""
    own = dtype_of(named)
    changed = _cast(named, dtype, only=own)
    if "dtype" in named and (named["dtype"] == own or not any(tensors_of(named))):
        changed["dtype"] = dtype
    if own == torch.bool:  # a number that is written counts only by whether it is 0
        changed |= {
            n: int(bool(named[n]))
            for n in ("value", "fill_value", "s")
            if isinstance(named.get(n), int | float)
        }
    return call_with(op, changed)


def tensor_overload(op: OpOverload) -> OpOverload | None:
    if op is aten.pow.Scalar:
        return aten.pow.Tensor_Tensor
    twin = getattr(op.overloadpacket, _TENSOR_OVERLOADS.get(op._overloadname, "none"), None)
    return twin if torch.Tag.pointwise in op.tags else None


def with_tensors(op: OpOverload, named: Named) -> Any:
    """Numbers as 0-D tensors, in the overload that takes tensors."""
    numbers = [n for n in _OPERANDS if n in named and not isinstance(named[n], Tensor)]
    twin, like = tensor_overload(op) or op, next((t for _, t in tensors_of(named)), None)
    if not numbers or like is None or torch.Tag.pointwise not in op.tags:
        return NotImplemented
    # The kernel holds a number in float32 for 16-bit arithmetic, but not for comparing.
    is_wider = like.dtype in HALVES and op._opname not in _COMPARISONS
    dtype = torch.float32 if is_wider else like.dtype
    tensors = {name: wrapped(named[name], dtype, like) for name in numbers}
    return call_with(twin, {**_cast(named, dtype), **tensors})


def with_a_dimension(op: OpOverload, named: Named) -> Any:
    """0-D tensors as vectors of one element."""
    takes_vectors = torch.Tag.pointwise in op.tags or "dim" in named or op._opname in _ACCUMULATING
    if op.is_view or not takes_vectors or all(t.ndim for _, t in tensors_of(named)):
        return NotImplemented
    shapes = expected(op, named)
    result = call_with(op, tree_map_only(Tensor, torch.atleast_1d, dict(named)))
    if isinstance(result, Tensor):
        return result.reshape(shapes.shape)
    return tuple(got.reshape(want.shape) for got, want in zip(result, shapes, strict=True))
