"""What each core op does to complex tensors, as pairs of real ones."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from decomps.blocks import fourier
from decomps.blocks.indexing import along, arange, pad, scalar, trailing
from decomps.blocks.pairs import Pair, as_pair, product
from decomps.core.traits import NOT_DATA, call_with
from metas import schemas
from metas.checks import Size

aten = torch.ops.aten
Named = dict[str, Any]
Rule = Callable[[OpOverload, Named], Any]
RULES: dict[OpOverload, Rule] = {}


def _rule(names: str) -> Callable[[Rule], Rule]:
    def decorate(function: Rule) -> Rule:
        for name in names.split():
            RULES.update(dict.fromkeys(schemas.functional_overloads(name), function))
        return function

    return decorate


def _part(which: str, name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_part(which, name, item) for item in value]
    if isinstance(value, torch.dtype):
        return value.to_real()
    if name in ("value", "fill_value", "s"):
        return (
            getattr(complex(value), which)
            if not isinstance(value, Pair | Tensor)
            else getattr(as_pair(value), which)
        )
    is_data = isinstance(value, Pair | Tensor) and name not in NOT_DATA
    return getattr(as_pair(value), which) if is_data else value


@_rule("alias clone lift_fresh_copy view.default permute expand squeeze unsqueeze slice.Tensor")
@_rule("select.int split_with_sizes diagonal.default cat.default flip repeat constant_pad_nd")
@_rule("gather index.Tensor index_select embedding where.self neg.default copy.default")
@_rule(
    "index_put scatter.src scatter.value scatter_add slice_scatter select_scatter masked_scatter"
)
@_rule("sum.dim_IntList mean.default mean.dim cumsum.default")
@_rule("full.default full_like scalar_tensor empty.memory_format empty_strided rand.default")
def _linear(op: OpOverload, named: Named) -> Any:
    def run(which: str) -> Any:
        parts = {name: _part(which, name, value) for name, value in named.items()}
        if op is aten.view.default:  # a part has other strides than the whole
            return parts["self"].reshape(parts["size"])
        return call_with(op, parts)

    real, imag = run("real"), run("imag")
    return Pair(real, imag) if isinstance(real, Tensor) else [*map(Pair, real, imag)]


@_rule("view_as_real")
def _stack(_op: OpOverload, named: Named) -> Tensor:
    return stacked(named["self"])


def stacked(pair: Pair) -> Tensor:
    return torch.stack([pair.real, pair.imag], -1)


@_rule("view_as_complex")
def _unstack(_op: OpOverload, named: Named) -> Pair:
    return unstacked(named["self"])


def unstacked(tensor: Tensor) -> Pair:
    return Pair(tensor.select(-1, 0), tensor.select(-1, 1))


@_rule("_to_copy")
def _cast(op: OpOverload, named: Named) -> Any:
    source, dtype = named["self"], named["dtype"]
    if dtype is None or dtype.is_complex:
        return _linear(op, named)
    return source.is_nonzero() if dtype == torch.bool else source.real.to(dtype)


@_rule("add.Tensor add.Scalar sub.Tensor sub.Scalar")
def _add(op: OpOverload, named: Named) -> Pair:
    other, alpha = named["other"], named["alpha"] * (-1 if "sub" in op.name() else 1)
    if alpha != 1:
        other = (as_pair(other) if isinstance(other, Tensor) else other) * alpha
    first = named["self"]
    return as_pair(first) + other if isinstance(first, Tensor | Pair) else as_pair(other) + first


@_rule("mul.Tensor mul.Scalar mm.default bmm.default")
def _product(op: OpOverload, named: Named) -> Pair:
    return product(op, *named.values())


@_rule("convolution")
def _convolution(op: OpOverload, named: Named) -> Pair:
    image, weight, bias, *options = named.values()
    result = product(lambda a, b: op(a, b, None, *options), image, weight)
    return (
        result if bias is None else result + bias.map(lambda b: trailing(b, result.real.ndim - 1))
    )


def _operands(named: Named) -> tuple[Pair, Any]:
    """The first two arguments, with the first as a pair of tensors."""
    first, second = list(named.values())[:2]
    like = second.real if isinstance(second, Pair) else second
    if isinstance(like, Tensor) and not like.is_floating_point():
        like = like.to(torch.get_default_dtype())
    return as_pair(first, like), second


@_rule("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode pow.Tensor_Tensor pow.Tensor_Scalar")
@_rule("pow.Scalar")
def _ratio_or_power(op: OpOverload, named: Named) -> Pair:
    return (operator.pow if "pow" in op.name() else operator.truediv)(*_operands(named))


@_rule("eq.Tensor eq.Scalar ne.Tensor ne.Scalar")
def _compare(op: OpOverload, named: Named) -> Tensor:
    a, b = _operands(named)
    b = as_pair(b, a.real)
    are_equal = (a.real == b.real) & (a.imag == b.imag)
    return are_equal if "eq" in op.name() else ~are_equal


@_rule("isnan.default isinf.default")
def _either_part(op: OpOverload, named: Named) -> Tensor:
    return op(named["self"].real) | op(named["self"].imag)


@_rule("logical_not logical_and logical_or logical_xor any.default any.dim any.dims nonzero")
def _on_truth(op: OpOverload, named: Named) -> Tensor:
    return call_with(
        op, {n: v.is_nonzero() if isinstance(v, Pair) else v for n, v in named.items()}
    )


def _rotated(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """f(i z) / i, which makes a circular function of a hyperbolic one, and the reverse."""
    return lambda z: -function(z.times_i()).times_i()


_FUNCTIONS: dict[str, Callable[[Pair], Any]] = {
    **{name: getattr(Pair, name) for name in ("abs", "reciprocal", "exp", "expm1", "log", "log1p")},
    **{name: getattr(Pair, name) for name in ("sqrt", "sinh", "cosh", "tanh", "atanh")},
    **{name: getattr(Pair, name) for name in ("asin", "acos", "acosh")},
    "rsqrt": lambda z: z.sqrt().reciprocal(),
    "log2": lambda z: z.log() / math.log(2),
    "log10": lambda z: z.log() / math.log(10),
    "sigmoid": lambda z: ((z / 2).tanh() + 1) / 2,
    "cos": lambda z: z.times_i().cosh(),
    "sin": _rotated(Pair.sinh),
    "tan": _rotated(Pair.tanh),
    "atan": _rotated(Pair.atanh),
    "asinh": _rotated(Pair.asin),
}


@_rule(" ".join(f"{name}.default" for name in _FUNCTIONS))
def _function(op: OpOverload, named: Named) -> Any:
    return _FUNCTIONS[op._opname](named["self"])


def _normalised(result: Any, sizes: Sequence[Size], normalization: int) -> Any:
    """Divided by 1, by the square root of the size, or by the size."""
    if normalization == 0:
        return result
    size = scalar(math.prod(sizes), result.real)
    return result / (size.sqrt() if normalization == 1 else size)


@_rule("_fft_r2c.default")
def _forward_transform(_op: OpOverload, named: Named) -> Pair:
    signal, (*others, last) = named["self"], named["dim"]
    result = fourier.along(signal, last, signal.shape[last] // 2 + 1 if named["onesided"] else None)
    for dim in others:
        result = fourier.along(result, dim)
    return _normalised(result, [signal.shape[d] for d in named["dim"]], named["normalization"])


@_rule("_fft_c2c.default")
def _complex_transform(_op: OpOverload, named: Named) -> Pair:
    result = named["self"] if named["forward"] else named["self"].conjugate()
    for dim in named["dim"]:
        result = fourier.along(result, dim)
    result = result if named["forward"] else result.conjugate()
    return _normalised(result, [result.real.shape[d] for d in named["dim"]], named["normalization"])


@_rule("_fft_c2r.default")
def _inverse_transform(_op: OpOverload, named: Named) -> Tensor:
    """Each frequency but the lowest and the highest stands for its mirror image too."""
    spectrum, (*others, last), n = named["self"].conjugate(), named["dim"], named["last_dim_size"]
    for dim in others:
        spectrum = fourier.along(spectrum, dim)
    like, count = spectrum.real, torch.sym_min(spectrum.real.shape[last], n // 2 + 1)
    k = arange(count, like)
    weight = along(torch.where((k == 0) | (2 * k == n), 1, 2).to(like.dtype), last, like.ndim)
    whole = spectrum.map(lambda part: pad(part.narrow(last, 0, count) * weight, last, 0, n - count))
    signal = fourier.along(whole, last).real
    return _normalised(signal, [signal.shape[d] for d in named["dim"]], named["normalization"])
