"""The time to trace a transformer, with torch's table and ours: `python -m tools.speed.tracing`."""

import gc
import statistics
import time
from collections.abc import Mapping
from typing import Any

import torch
from torch._decomp import core_aten_decompositions
from torch._functorch.aot_autograd import aot_module, make_boxed_func
from torch.fx import GraphModule

import decomps

_TURNS = 15
_NOT_IN_TORCHS = ["_scaled_dot_product_flash_attention_for_cpu_backward"]


def trace(table: Mapping[Any, Any]) -> tuple[float, int]:
    """The seconds for forward and backward, and the nodes of both graphs."""
    nodes = []

    def count(graph: GraphModule, _: Any) -> Any:
        nodes.append(len(graph.graph.nodes))
        return make_boxed_func(graph.forward)

    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
    gc.collect()  # else a full collection, a third of a trace, keeps falling on the same table
    start = time.perf_counter()
    aot_module(model, count, count, decompositions=table)(torch.randn(3, 10, 32)).sum().backward()
    return time.perf_counter() - start, sum(nodes)


def main() -> None:
    tables = {"torch": dict(core_aten_decompositions().items()), "decomps": decomps.table()}
    tables["decomps, keeping attention's backward"] = decomps.table(keep=_NOT_IN_TORCHS)
    turns = [[trace(table) for table in tables.values()] for _ in range(1 + _TURNS)][1:]
    seconds = [statistics.median(each for each, _ in runs) for runs in zip(*turns, strict=True)]
    for name, median, (_, nodes) in zip(tables, seconds, turns[0], strict=True):
        print(f"{name}: {median:.2f} s, {median / seconds[0]:.2f} times torch's, for {nodes} nodes")


if __name__ == "__main__":
    main()
