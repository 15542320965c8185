"""Running a model forward and backward: in eager, or compiled with a table."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx import GraphModule
from torch.utils._pytree import tree_map_only

from decomps.checking import tracer_faults
from decomps.checking.results import autograd_leaves, named_leaves
from decomps.core.cotangents import cotangents_for
from decomps.core.snapshots import same_random_numbers
from decomps.core.tensors import tensors_in
from decomps.verify import reference
from decomps.verify.calls import exact_copy, is_inexact
from decomps.verify.comparison import Results
from decomps.verify.rounding import EAGER, Rounding
from decomps.verify.state import WriteLog
from metas.compat.tracing import isolated_compiler

Phase = Literal["forward", "backward"]


class ModelRun:
    """A model with its inputs. Every run starts from the same state, and restores it."""

    def __init__(
        self, model: Callable[..., Any], args: Any, kwargs: Any, backward: bool, calls: int = 1
    ) -> None:
        self.model, self.args, self.kwargs, self.backward = model, args, kwargs, backward
        self.differentiates_inputs = False
        self.calls = calls
        """With more, the model is called again on the same inputs, and its state goes on."""
        self.write_log = WriteLog()
        self.names: dict[int, str] = {}
        self.root_names: list[str] = []
        self.weights: list[Tensor] = []
        if isinstance(model, nn.Module):
            self.write_log.note_module(model)
            self.names = {id(t): n for n, t in (*model.named_parameters(), *model.named_buffers())}

    def in_eager(self) -> Results:
        """This also finds the model's state and weights, so it must be the first run."""
        with reference.Kernels():
            return self.run(self.model, is_eager=True)

    def as_reference(self, rounding: Rounding = EAGER, choices: Any = None) -> Results:
        with reference.corrected(rounding, choices):
            return self.run(self.model)

    def run(self, function: Callable[..., Any], is_eager: bool = False) -> Results:
        args, kwargs = tree_map_only(Tensor, functools.cache(self._copy), (self.args, self.kwargs))
        inputs = dict(named_leaves(args, "input")) | dict(named_leaves(kwargs, "input"))
        inputs = {name: t for name, t in inputs.items() if isinstance(t, Tensor)}
        own = {name: t for name, t in inputs.items() if t.requires_grad and t.is_leaf}
        self.write_log.note_fresh(inputs.values())
        try:
            with same_random_numbers(), torch.set_grad_enabled(self.backward):
                with self.write_log.recording() if is_eager else contextlib.nullcontext():
                    outputs = dict(named_leaves(function(*args, **kwargs), "output"))
                    if self.calls > 1:  # an output may be a buffer
                        outputs = tree_map_only(Tensor, torch.clone, outputs)
                    for call in range(2, self.calls + 1):
                        again = tree_map_only(Tensor, self._copy, (self.args, self.kwargs))
                        self.write_log.note_fresh(tensors_in(again))
                        later = tree_map_only(Tensor, torch.clone, function(*again[0], **again[1]))
                        outputs |= named_leaves(later, f"output of call {call}")
                roots = {n: t for n, t in outputs.items() if getattr(t, "requires_grad", False)}
                if is_eager:
                    self.root_names = list(roots)
                    mine = {id(t) for t in own.values()}
                    self.weights = [
                        t for t in autograd_leaves([*roots.values()]) if id(t) not in mine
                    ]
                leaves = own | self._named(self.weights, "weight")
                gradients = self._gradients(outputs, leaves) if self.backward else {}
            state = self._named(self.write_log.written, "state")
            after = {f"{name} afterwards": t for name, t in (state | inputs).items()}
            values = tree_map_only(Tensor, lambda t: t.detach().clone(), outputs | after)
            return values | {f"gradient of {n}": g for n, g in gradients.items() if g is not None}
        finally:
            self.write_log.restore()

    def _copy(self, tensor: Tensor) -> Tensor:
        wanted = tensor.requires_grad or (self.differentiates_inputs and is_inexact(tensor))
        return exact_copy(tensor).requires_grad_(wanted and self.backward)

    def _named(self, tensors: list[Tensor], kind: str) -> dict[str, Tensor]:
        return {
            self.names.get(id(t), f"{kind} {i} {list(t.shape)}"): t for i, t in enumerate(tensors)
        }

    def _gradients(self, outputs: dict[str, Any], leaves: dict[str, Tensor]) -> dict[str, Any]:
        roots = [outputs[name] for name in self.root_names if name in outputs]
        pairs = [p for p in zip(roots, cotangents_for(roots), strict=True) if p[0].requires_grad]
        if not pairs or not leaves:
            return {}
        roots, cotangents = map(list, zip(*pairs, strict=True))
        # The graph may reach into one of the user's, which must outlive this.
        found = torch.autograd.grad(
            roots, [*leaves.values()], cotangents, retain_graph=True, allow_unused=True
        )
        return dict(zip(leaves, found, strict=True))


class Compilation:
    """A model's run through torch.compile and aot_autograd, whose graphs run as they are."""

    def __init__(self, model: ModelRun, table: Mapping[Any, Any], dynamic: bool) -> None:
        self.model, self.table, self.dynamic = model, table, dynamic
        self.graphs: list[tuple[Phase, GraphModule]] = []
        self.graph_break: str | None = None
        self.tracer_note = ""
        self._compiled: Callable[..., Any] | None = None
        self._mode: Any = None

    def run(self, mode: Any = None) -> Results:
        """The graphs run within the dispatch mode. A second run does not compile again."""
        self._mode = mode
        try:
            return self._run()
        except (torch._dynamo.exc.Unsupported, torch._dynamo.exc.UserError) as error:
            self.graph_break = str(error).strip().splitlines()[0]
            self.tracer_note = tracer_faults.note_on(error)
        self.graphs.clear()
        self._compiled = None
        return self._run()

    def _run(self) -> Results:
        with isolated_compiler() as compile:
            if self._compiled is None:
                backend = aot_autograd(
                    fw_compiler=functools.partial(self._keep, "forward"),
                    bw_compiler=functools.partial(self._keep, "backward"),
                    decompositions=self.table,
                )
                options = {"fullgraph": self.graph_break is None, "dynamic": self.dynamic}
                self._compiled = compile(self.model.model, backend=backend, **options)
            return self.model.run(self._compiled)

    def _keep(self, phase: Phase, graph: GraphModule, _inputs: Any) -> Any:
        self.graphs.append((phase, graph))

        def run(*inputs: Any) -> Any:
            with self._mode or contextlib.nullcontext():
                return graph.forward(*inputs)

        return make_boxed_func(run)
