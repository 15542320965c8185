"""Tracing a function, and reading the graph."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from metas.compat import tracing

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_TORCH_FOLDER, _OWN_FOLDER = Path(torch.__file__).parent, Path(__file__).parents[1]


def op_nodes(graph: GraphModule) -> Iterator[tuple[OpOverload, Node]]:
    """Every call of an op, those in loop and branch bodies included."""
    for module in graph.modules():
        if isinstance(module, GraphModule):
            for node in module.graph.nodes:
                if isinstance(node.target, OpOverload):
                    yield node.target, node


def source_line(node: Node) -> str | None:
    """`file:line` of the innermost frame that is the user's, else of torch's innermost."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    frames = [frame for frame in frames if not Path(frame[0]).is_relative_to(_OWN_FOLDER)]
    own = [frame for frame in frames if not Path(frame[0]).is_relative_to(_TORCH_FOLDER)]
    return ":".join((own or frames)[-1]) if frames else None


def trace(
    function: Callable[..., Any], tensors: Sequence[Tensor], table: Mapping[Any, Any]
) -> GraphModule:
    """The graph of `function`, for these shapes."""
    with enable_python_dispatcher(), tracing.using_table(table):
        return make_fx(lambda *inputs: function(*inputs), table, tracing_mode="fake")(*tensors)


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Any) -> Any:
        return self.function(*inputs)


def export_function(
    function: Callable[..., Any], *inputs: Tensor
) -> "torch.export.ExportedProgram":
    return torch.export.export(_Function(function), inputs)


def as_text(graph: GraphModule) -> str:
    """A short, stable listing, without dead code. Inputs are the first values."""
    lines = []
    for name, module in graph.named_modules():
        module.graph.eliminate_dead_code()
        lines += [f"{name}:"] * bool(name) + list(_lines(module.graph))
    return "\n".join(lines)


def _lines(graph: Graph) -> Iterator[str]:
    names = {node: f"v{i}" for i, node in enumerate(graph.nodes)}

    def show(value: Any) -> str:
        if isinstance(value, Node):
            return str(value.target) if value.op == "get_attr" else names[value]
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(show, value))}]"
        return repr(value).removeprefix("torch.")

    for node in graph.nodes:
        if node.op == "output":
            yield f"return {show(node.args[0])}"
        elif node.op == "call_function":
            options = {
                k: v for k, v in node.kwargs.items() if k not in ("device", "layout", "pin_memory")
            }
            shown = [*map(show, node.args), *(f"{k}={show(v)}" for k, v in options.items())]
            target = getattr(node.target, "__name__", "").removesuffix(".default")
            yield f"{names[node]} = {target}({', '.join(shown)})"
