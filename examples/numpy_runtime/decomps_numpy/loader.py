"""Running converted methods, with a kernel for each op of the minimal target."""

import json
import math
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_ON_NUMBERS = ("add", "sub", "mul", "floordiv", "truediv", "mod", "neg", "eq", "le", "ge")


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim, keepdim=False, **_: reduce(x, tuple(dim), keepdims=keepdim)


def _expand(x: Any, size: list[int], **_: Any) -> Any:
    own = (1,) * (len(size) - x.ndim) + x.shape
    return np.broadcast_to(
        x, [old if new == -1 else new for old, new in zip(own, size, strict=True)]
    )


def _slice(x: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    return x[(*[slice(None)] * dim, slice(start, end, step))]


def _positions(index: Any, dim: int) -> tuple[Any, ...]:
    grid = np.indices(index.shape, sparse=True)
    return (*grid[:dim], index, *grid[dim + 1 :])


def _scatter(x: Any, dim: int, index: Any, source: Any) -> Any:
    (result := x.copy())[_positions(index, dim)] = source
    return result


def _scatter_add(x: Any, dim: int, index: Any, source: Any) -> Any:
    np.add.at(result := x.copy(), _positions(index, dim), source)
    return result


KERNELS: dict[str, Callable[..., Any]] = {
    "add.Tensor": np.add,
    "mul.Tensor": np.multiply,
    "div.Tensor": np.divide,
    "fmod.Tensor": np.fmod,
    "pow.Tensor_Tensor": np.power,
    "bitwise_and.Tensor": np.bitwise_and,
    "eq.Tensor": np.equal,
    "lt.Tensor": np.less,
    "exp.default": np.exp,
    "log.default": np.log,
    "sqrt.default": np.sqrt,
    "sin.default": np.sin,
    "cos.default": np.cos,
    "erf.default": np.vectorize(math.erf, otypes=[float]),
    "where.self": np.where,
    "_to_copy.default": lambda x, **_: x,
    "sum.dim_IntList": _reduction(np.sum),
    "amax.default": _reduction(np.amax),
    "mm.default": np.matmul,
    "bmm.default": np.matmul,
    "view.default": np.reshape,
    "permute.default": np.transpose,
    "expand.default": _expand,
    "slice.Tensor": _slice,
    "cat.default": lambda parts, dim=0: np.concatenate(parts, dim),
    "clone.default": lambda x, **_: x,
    "gather.default": lambda x, dim, index, **_: x[_positions(index, dim)],
    "scatter.src": _scatter,
    "scatter_add.default": _scatter_add,
    "full.default": lambda size, value, **_: np.full(size, value),
    "arange.start_step": lambda start, end, step=1, **_: np.arange(start, end, step),
    "rand.default": lambda size, **_: np.random.default_rng().random(size, np.float32),
    # Dynamic sizes, and Python's arithmetic on them.
    "sym_size.int": lambda x, dim: x.shape[dim],
    "sym_numel.default": np.size,
    "_local_scalar_dense.default": lambda x: x.item(),
    "sym_max": max,
    "sym_float": float,
    **{name: getattr(operator, name) for name in _ON_NUMBERS},
}
VERSION = 1
GRAPH = ".graph"
"""The array that holds the calls, as JSON. No node has such a name."""


def _resolve(argument: Any, values: dict[str, Any]) -> Any:
    if isinstance(argument, list):
        return [_resolve(each, values) for each in argument]
    return values[argument["value"]] if isinstance(argument, dict) else argument


def _evaluate(graph: dict[str, Any], values: dict[str, Any]) -> list[Any]:
    for call in graph["calls"]:
        kwargs = {name: _resolve(each, values) for name, each in call["kwargs"].items()}
        with np.errstate(all="ignore"):  # NaN and infinity are results like any other
            result = KERNELS[call["op"]](*_resolve(call["args"], values), **kwargs)
            values[call["name"]] = np.asarray(result, call["dtype"]) if call["dtype"] else result
    return [np.array(values[name], order="C") for name in graph["outputs"]]


def _load(method: dict[str, Any], folder: Path, state: dict[str, Any]) -> Callable[..., list[Any]]:
    with np.load(folder / method["program"]) as file:
        weights = dict(file)
    if (graph := json.loads(str(weights.pop(GRAPH))))["version"] != VERSION:
        raise ValueError(f"{method['program']} has version {graph['version']}, not {VERSION}")
    stored = [port["name"] for port in method["inputs"] if port["role"] == "state"]
    updated = [port["of"] for port in method["outputs"] if port["role"] == "update"]

    def run(*inputs: Any) -> list[Any]:
        given = zip(graph["inputs"], [*map(state.get, stored), *inputs], strict=True)
        results = _evaluate(graph, weights | dict(given))
        state.update(zip(updated, results, strict=False))
        return results[len(updated) :]

    return run


def load_methods(
    methods: dict[str, Any], folder: Path, state: dict[str, Any], threads: int | None
) -> dict[str, Any]:
    return {name: _load(each, folder, state) for name, each in methods.items()}
