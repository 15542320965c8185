"""An ordinary call of an op, again with the values on which kernels go wrong."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only

from decomps.core.traits import NOT_DATA, dtype_of
from decomps.runtimes.probe.calls import Named

_MAGNITUDES = (math.inf, 0.0, 1e-12, 1e-6, 0.5, 1.0, 2.0, 15.0, 30.0, 80.0, 1000.0, 1e4, 1e9, 1e18)
_SUMS = ("sum", "mean", "cumsum", "var", "prod", "softmax", "log_softmax")
_PRODUCTS = ("mm", "bmm", "addmm", "matmul", "linear")
_LONG = 40_000


def _edges(op: OpOverload, dtype: torch.dtype) -> Tensor:
    """The last bit of a huge angle is more than a turn, so its sine means nothing."""
    is_periodic = op._opname in ("sin", "cos", "tan")
    sizes = [each for each in _MAGNITUDES if not (is_periodic and 1e4 < each < math.inf)]
    return torch.tensor([math.nan, *sizes, *(-each for each in sizes if each)]).to(dtype)


def _operands(named: Named) -> list[str]:
    return [
        name
        for name, value in named.items()
        if name not in NOT_DATA and isinstance(value, Tensor) and value.is_floating_point()
    ]


def _sprinkled(tensor: Tensor, value: float) -> Tensor:
    """At the front, in the middle and at the end: a kernel may treat each place differently."""
    flat = tensor.flatten().clone()
    places = [0, len(flat) // 3, len(flat) // 2 + 1, len(flat) - 1] if len(flat) > 7 else [-1]
    flat[places] = value
    return flat.view(tensor.shape)


def _pointwise(op: OpOverload, named: Named, operands: list[str]) -> Named:
    """Every pair of edges, and one more, so that a vector loop has a remainder."""
    edges = _edges(op, named[operands[0]].dtype)
    pairs = torch.cat([torch.cartesian_prod(edges, edges), edges[:2][None]]).T
    filled = {name: pairs[i % 2].clone() for i, name in enumerate(operands)}
    return tree_map_only(Tensor, lambda t: t.flatten()[0].repeat(len(pairs[0])), named) | filled


def _long_rows(op: OpOverload, named: Named) -> Iterator[Named]:
    """Along the last and the first dimension, since kernels add those up differently."""
    dtype = dtype_of(named)
    rows = torch.rand(2, _LONG, generator=torch.Generator().manual_seed(0)) + 0.1
    rows = (1 + (rows - 0.6) / 50 if op._opname == "prod" else rows).to(dtype)
    if "dim" not in named:
        yield named | {"self": rows[0].clone()}
    for dim, tensor in enumerate([rows.T.contiguous(), rows]) if "dim" in named else ():
        yield named | {"self": tensor, "dim": dim if isinstance(named["dim"], int) else [dim]}


def _long_product(op: OpOverload, named: Named) -> Named:
    *bias, left, right = ["input", "weight"] if op._opname == "linear" else _operands(named)
    rows = torch.rand(1, 2, _LONG // 8, generator=torch.Generator().manual_seed(0))
    rows = (rows if op._opname == "bmm" else rows[0]).to(named[left].dtype)
    columns = rows.clone() if op._opname == "linear" else rows.mT.contiguous()
    shifts = {name: rows.new_ones(2) for name in (*bias, "bias") if name in named}
    return named | shifts | {left: rows, right: columns}


def variants(op: OpOverload, named: Named) -> Iterator[tuple[str, Named]]:
    """Each with a word for its values."""
    yield "ordinary values", named
    if not (operands := _operands(named)):
        return
    if not (named.get("dtype") or torch.float32).is_floating_point:
        return  # NaN has no integer
    if torch.Tag.pointwise in op.tags or op._opname == "floor_divide":
        yield "edge values", _pointwise(op, named, operands)
        return
    first, name = operands[0], op._opname.lstrip("_")
    for operand in {first, "src"}.intersection(operands):
        yield "NaN", named | {operand: _sprinkled(named[operand], math.nan)}
    # Eager's running mean of an infinity is NaN. Only a norm's gradient reads it, and is NaN too.
    for value in () if name.startswith("native_") else (math.inf, -math.inf):
        yield "infinity", named | {first: _sprinkled(named[first], value)}
    if name in ("var", "softmax", "log_softmax") or name.endswith(("norm", "norm_legit")):
        noise = torch.randn(named[first].shape, generator=torch.Generator().manual_seed(0))
        offset = 100 if named[first].itemsize > 2 else 8
        yield "an offset", named | {first: (noise + offset).to(named[first].dtype)}
    if name in _SUMS:
        yield from (("long rows", each) for each in _long_rows(op, named))
    if name in _PRODUCTS:
        yield "long rows", _long_product(op, named)
