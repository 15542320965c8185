"""Running a call without data, and tracing it with symbolic sizes."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._functorch.aot_autograd import aot_function, make_boxed_func
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from decomps.core.graphs import op_nodes, trace
from decomps.verify.calls import Call, exact_copy


def on_fake(call: Call, table: Mapping[Any, Any] | None = None) -> Any:
    """The call's outputs as fake tensors: by the metas, or by tracing through `table`."""
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_fallback_kernels=False, static_shapes=True)
    fakes = [mode.from_tensor(t.detach()) for t in call.tensors]
    with mode, enable_python_dispatcher():
        return call(*fakes) if table is None else trace(call, fakes, table)


class Traced:
    """A call compiled by aot_autograd with symbolic sizes, whose graphs run as they are."""

    def __init__(self, call: Call, table: Mapping[Any, Callable[..., Any]]) -> None:
        self.call = call
        self.graphs: list[GraphModule] = []
        self.run = aot_function(
            lambda *tensors: call(*tensors),
            self._keep,
            self._keep,
            decompositions=dict(table),
            dynamic=True,
            enable_log=False,  # else each graph is printed, whether or not a log is on
        )

    def _keep(self, gm: GraphModule, example_inputs: Any) -> Any:
        self.graphs.append(gm)
        return make_boxed_func(gm.forward)

    def mutation(self) -> str | None:
        writes = {str(op) for g in self.graphs for op, _ in op_nodes(g) if op._schema.is_mutable}
        return ", ".join(sorted(writes)) or None

    def fixed_sizes(self) -> set[tuple[int, int]]:
        """The (input, dimension) pairs that the graphs hold for one size only."""
        inputs = self.graphs[0].graph.find_nodes(op="placeholder")
        return {
            (i, dim)
            for i, node in enumerate(inputs)
            for dim, size in enumerate(node.meta["val"].shape)
            if (size > 1 if isinstance(size, int) else size.node.expr.is_number)
        }

    def specialisation(self, inputs: Sequence[Tensor]) -> str | None:
        """A size that the table fixes, though the op by itself leaves it free."""
        fixed = self.fixed_sizes()
        if fixed:
            bare = Traced(self.call, {})
            copies = [exact_copy(t).requires_grad_(t.requires_grad) for t in inputs]
            with contextlib.suppress(RuntimeError):  # the graphs exist by the time a kernel fails
                bare.run(*copies)
            fixed -= bare.fixed_sizes() if bare.graphs else set()
        return ", ".join(f"dimension {dim} of tensor {i}" for i, dim in sorted(fixed)) or None
