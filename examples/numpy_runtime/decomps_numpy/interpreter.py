"""Running a converted method."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from decomps_numpy.kernels import KERNELS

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


def load(method: dict[str, Any], folder: Path, state: dict[str, Any]) -> Callable[..., list[Any]]:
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
