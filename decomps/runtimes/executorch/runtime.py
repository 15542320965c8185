"""ExecuTorch, with the XNNPACK partitioner and its own portable kernels."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node

from decomps.core.target import Runner
from decomps.core.traits import are_alike
from decomps.ir import strides
from decomps.ir.editor import GraphEditor
from decomps.ir.signatures import writing_to_inputs
from decomps.ir.splicing import insert, substitute
from decomps.runtimes import quantised
from decomps.runtimes.protocol import Runtime, Wiring, has_fixed_parts

aten = torch.ops.aten
_LINEAR_PARTS = ("linear", "addmm", "mm", "bmm", "permute", "view", "expand")


def _equalise_ranks(editor: GraphEditor) -> None:
    """The kernels give (n, n) times (1, 1, n) the rank of the larger operand, and fail."""
    for node in editor.nodes():
        if torch.Tag.pointwise not in getattr(node.target, "tags", ()):
            continue
        result = node.meta["val"]
        for operand in node.all_input_nodes:
            value = operand.meta["val"]
            if (
                isinstance(value, Tensor)
                and 0 < value.ndim < result.ndim
                and are_alike([value.numel()], [result.numel()])
            ):
                widened = operand
                for _ in range(result.ndim - value.ndim):
                    widened = insert(editor, node, aten.unsqueeze.default, widened, 0)
                node.replace_input_with(operand, widened)


def _multiply_before_adding(editor: GraphEditor) -> None:
    """XNNPACK takes only stored weights. Of the other kernels, `mm` is tuned and `addmm` is not."""
    stored = {node for node, spec in editor.inputs() if spec.kind != InputKind.USER_INPUT}
    for node in editor.module.graph.find_nodes(op="call_function", target=aten.addmm.default):
        bias, rows, weight = cast(Any, node.args)
        is_plain = not node.kwargs and node.meta["val"].dtype == torch.float32
        if is_plain and strides.base_of(weight) not in stored:
            product = insert(editor, node, aten.mm.default, rows, weight)
            substitute(node, insert(editor, node, aten.add.Tensor, product, bias))


def _copy_outputs_by_repeating(editor: GraphEditor) -> None:
    """XNNPACK takes a lone `clone`, optimises it away, and then refuses the empty part."""
    for node in editor.module.graph.output_node().all_input_nodes:
        if node.target is aten.clone.default:
            node.target, node.kwargs = aten.repeat.default, {}
            node.args = (node.args[0], [1] * node.meta["val"].ndim)


def _copy_after_attention(editor: GraphEditor) -> None:
    """The converter takes it apart, and its result then has other strides than a `view` expects."""
    attention, rewired = aten.scaled_dot_product_attention.default, set[Node]()
    for node in editor.module.graph.find_nodes(op="call_function", target=attention):
        users, copy = list(node.users), strides.contiguous_copy(editor, node.next, node)
        for user in users:
            user.replace_input_with(node, copy)
        rewired.update(users)
    strides.restride(editor, rewired)


def _forget_linear_origins(editor: GraphEditor) -> None:
    """XNNPACK takes all that came from one linear layer for a plain product.

    With a quantised weight, that is the dequantising too, which it then drops.
    """
    for node in editor.nodes():
        if node.op != "call_function" or getattr(node.target, "_opname", "") in _LINEAR_PARTS:
            continue
        for key in ("torch_fn", "source_fn_stack"):
            if "linear" in str(node.meta.get(key)).lower():
                del node.meta[key]
        if stack := node.meta.get("nn_module_stack"):
            others = {name: at for name, at in stack.items() if "Linear" not in str(at[1])}
            node.meta["nn_module_stack"] = others


class ExecuTorch(Runtime):
    suffix = ".pte"
    packages = ("executorch",)
    modules = ("executorch.exir", "executorch.backends.xnnpack.partition.xnnpack_partitioner")
    returns_updates = False

    def adapt(self, editor: GraphEditor) -> None:
        strides.make_inputs_contiguous(editor)
        _copy_after_attention(editor)
        _multiply_before_adding(editor)
        _equalise_ranks(editor)
        _forget_linear_origins(editor)
        _copy_outputs_by_repeating(editor)

    def unfused(self, editor: GraphEditor) -> Iterable[Node]:
        return quantised.unfused_by_xnnpack(editor)

    def lists(self, op: OpOverload) -> bool | None:
        from executorch.runtime import Runtime

        if op.namespace == "aten":  # the converter turns many into others before it needs a kernel
            return None
        kernels = Runtime.get().operator_registry.operator_names
        return any(name.startswith(f"{op._schema.name}.") for name in kernels)

    def partitioners(self) -> list[Any]:
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

        return [XnnpackPartitioner()]

    def convert(self, program: ExportedProgram, path: Path, config: Any = None) -> None:
        from executorch.exir import to_edge_transform_and_lower

        edge = to_edge_transform_and_lower(program, partitioner=self.partitioners())
        path.write_bytes(edge.to_executorch(config).buffer)

    def convert_in_place(self, program: ExportedProgram, wiring: Wiring, path: Path) -> None:
        from executorch.exir import ExecutorchBackendConfig
        from executorch.exir.passes import MemoryPlanningPass

        class Planning(MemoryPlanningPass):  # type: ignore[misc]
            def run(self, module: GraphModule, signature: Any = None) -> Any:
                # Were an input an output too, the Python binding would swap its memory for zeros.
                result = super().run(module, signature)
                output = result.graph_module.graph.output_node()
                output.args = (tuple(output.args[0][len(wiring.updates) :]),)
                output.meta["spec"] = [node.meta["spec"] for node in output.args[0]]
                return result

        config = ExecutorchBackendConfig(memory_planning_pass=Planning(alloc_graph_input=False))
        self.convert(writing_to_inputs(program, wiring.updates), path, config)

    def load(self, path: Path) -> Runner:
        from executorch.runtime import Runtime

        program = Runtime.get().load_program(path.read_bytes())
        method = program.load_method("forward")

        def run(*inputs: Tensor, _owner: Any = program) -> list[Tensor]:
            outputs = method.execute([each.detach().contiguous() for each in inputs])
            # The next run overwrites the outputs.
            return [torch.as_tensor(each).clone() for each in outputs]

        return run

    def load_in_place(self, path: Path, wiring: Wiring, state: Sequence[Tensor]) -> Runner:
        return functools.partial(self.load(path), *state)


TARGET = ExecuTorch(
    "executorch",
    {"aten.split_with_sizes.default": has_fixed_parts} | quantised.IN_XNNPACK,
    plans_memory=True,
)
TARGET.dtypes -= {torch.uint64}
