"""From lowered methods to one ExecuTorch program."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from decomps.ir import op_name
from decomps.runtimes import Method, digest_of
from decomps.runtimes.executorch import int8_weights

_LONE_METHOD = "forward"
"""The name that ExecuTorch's own runners call."""
_WEIGHTS = "weights"
_LARGE = 1 << 16


def _large_weights(programs: Iterable[ExportedProgram]) -> Iterator[tuple[Node, Tensor]]:
    for program in programs:
        held = program.state_dict | program.constants
        for node, spec in zip(
            program.graph.nodes, program.graph_signature.input_specs, strict=False
        ):
            if isinstance(tensor := held.get(str(spec.target)), Tensor) and tensor.nbytes > _LARGE:
                yield node, tensor


def _has_weights_of_two_uses(programs: Iterable[ExportedProgram]) -> bool:
    """A `.pte` keeps a delegate's weights apart from its own, and so has a tied embedding twice."""
    uses = collections.defaultdict[str, set[str]](set)
    for node, tensor in _large_weights(programs):
        uses[digest_of(tensor)].update(map(op_name, node.users))
    return any(len(ops) > 1 for ops in uses.values())


def _memory_planning(method: Method) -> Any:
    """The state stays in the caller's memory, and its updates are no outputs."""

    class WithoutUpdates(MemoryPlanningPass):  # type: ignore[misc]
        def run(self, module: GraphModule, signature: Any = None) -> Any:
            # Were an input an output too, the Python binding would swap its memory for zeros.
            result = super().run(module, signature)
            output = result.graph_module.graph.output_node()
            output.args = (tuple(output.args[0][len(method.updates) :]),)
            output.meta["spec"] = [node.meta["spec"] for node in output.args[0]]
            return result

    return WithoutUpdates(alloc_graph_input=False) if method.has_state else MemoryPlanningPass()


def write(methods: Mapping[str, Method], file: Path, partitioners: Sequence[Any]) -> None:
    """If the program would hold a weight twice, the weights go into a data file beside it."""
    entries = {_LONE_METHOD if len(methods) == 1 else name: m for name, m in methods.items()}
    programs = {name: each.mutating_program() for name, each in entries.items()}
    if any(isinstance(each, int8_weights.Partitioner) for each in partitioners[:1]):
        programs = {name: int8_weights.as_linear_layers(each) for name, each in programs.items()}
    may_split = len(methods) > 1 or not entries[_LONE_METHOD].self_contained
    if is_split := may_split and _has_weights_of_two_uses(programs.values()):
        for node, _ in _large_weights(programs.values()):
            node.meta["custom"] = {**node.meta.get("custom", {}), "delegate_constant_tag": _WEIGHTS}

    def home_of(node: Node) -> str | None:
        return _WEIGHTS if node.meta["spec"].nbytes() > _LARGE else None

    signatures = [each.graph_signature for each in programs.values()]
    updated = [
        name
        for each in signatures
        for name, buffer in each.inputs_to_buffers.items()
        if buffer in each.buffers_to_mutate.values()
    ]
    edge = to_edge_transform_and_lower(programs, partitioner=list(partitioners))
    config = ExecutorchBackendConfig(
        memory_planning_pass={name: _memory_planning(each) for name, each in entries.items()},
        passes=[InitializedMutableBufferPass(updated)] if updated else [],
        external_constants=is_split and home_of,
    )
    converted = edge.to_executorch(config)
    with file.open("wb") as stream:
        converted.write_to_file(stream)
    converted.write_tensor_data_to_file(str(file.parent))
