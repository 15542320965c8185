"""The time to trace a transformer, with torch's table and ours: `python -m tools.speed.tracing`."""

import statistics
import time
from collections.abc import Mapping
from typing import Any

import torch
from torch._decomp import core_aten_decompositions
from torch._functorch.aot_autograd import aot_module, make_boxed_func
from torch.fx import GraphModule

import decomps

_TURNS = 7


def trace(table: Mapping[Any, Any]) -> tuple[float, int]:
    """The seconds for forward and backward, and the nodes of both graphs."""
    nodes = []

    def count(graph: GraphModule, _: Any) -> Any:
        nodes.append(len(graph.graph.nodes))
        return make_boxed_func(graph.forward)

    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
    start = time.perf_counter()
    aot_module(model, count, count, decompositions=table)(torch.randn(3, 10, 32)).sum().backward()
    return time.perf_counter() - start, sum(nodes)


def main() -> None:
    tables = {"torch": dict(core_aten_decompositions().items()), "decomps": decomps.table()}
    turns = [[trace(table) for table in tables.values()] for _ in range(1 + _TURNS)][1:]
    totals = []
    for name, runs in zip(tables, zip(*turns, strict=True), strict=True):
        totals.append((statistics.median(seconds for seconds, _ in runs), runs[0][1]))
        print(f"{name}: {totals[-1][0]:.2f} s for {totals[-1][1]} nodes")
    seconds, nodes = (ours / stock for stock, ours in zip(*totals, strict=True))
    print(f"ours over torch's: {seconds:.2f} times the seconds, {nodes:.2f} times the nodes")


if __name__ == "__main__":
    main()
