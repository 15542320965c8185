"""Exporting a function that calls autograd.

Export cannot trace a backward pass, and would lose the derivative of an `autograd.Function`. So
it is given a module that computes nothing, and that traces the step on the side, with export's own
fake inputs. Export checks the dynamic shapes as ever, and the graph goes into its empty program.
"""

import inspect
import keyword
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export import graph_signature as specs
from torch.fx import Graph, Node
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, get_proxy_mode, make_fx
from torch.fx.passes.runtime_assert import insert_deferred_runtime_asserts
from torch.utils import _pytree as pytree

from decomps.ir.editor import GraphEditor
from decomps.ir.tags import Phase, phase_of, set_phase
from decomps.passes.legalize import retracing
from decomps.training.mutations import MutationTracker
from decomps.training.update import State
from metas.compat import tracing

aten = torch.ops.aten
_TracedStep = Callable[[State, Any, Any, MutationTracker], tuple[Any, ...]]
_TRACED = (Tensor, torch.SymInt)


class _EmptyModule(torch.nn.Module):
    def __init__(self, run: Callable[..., None], names: Sequence[str], keywords: Any) -> None:
        super().__init__()

        def forward(*args: Any, **kwargs: Any) -> tuple[()]:
            run(args[1:], kwargs)
            return ()

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, kind) for name in (*names, *keywords)]
        forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        self.forward = forward


class _Trace:
    """The graph takes the state's tensors, and then the tensors and dynamic ints of the batch."""

    def __init__(self, step: _TracedStep, state: State) -> None:
        self.step, self.state, self.tracker = step, state, MutationTracker()

    def __call__(self, args: Any, kwargs: Any) -> None:
        leaves, structure = pytree.tree_flatten((args, kwargs))
        self.fake_mode = mode = tracing.active_fake_mode()
        assert mode is not None

        def flat(*given: Any) -> list[Any]:
            state = dict(zip(self.state, given, strict=False))
            batch = iter(given[len(state) :])
            inputs = [next(batch) if isinstance(leaf, _TRACED) else leaf for leaf in leaves]
            own_args, own_kwargs = structure.unflatten(inputs)
            try:
                with self.tracker, tracing.replaying_views():
                    loss, new, *rest = self.step(state, own_args, own_kwargs, self.tracker)
            finally:
                self.tracker.restore_gradients()
            self.names = [name for name in state if name in new]
            results, self.out_spec = pytree.tree_flatten(
                (loss, {k: new[k] for k in self.names}, *rest)
            )
            return results

        with disable_proxy_modes_tracing(), enable_python_dispatcher():
            fakes = [mode.from_tensor(t, static_shapes=True) for t in self.state.values()]
            fakes += [_own_copy(leaf) for leaf in leaves if isinstance(leaf, _TRACED)]
            self.module = make_fx(flat, _allow_non_fake_inputs=True, record_stack_traces=True)(
                *fakes
            )
        nodes = self.module.graph.find_nodes(op="placeholder")
        pairs = zip(nodes, fakes, strict=True)
        self.written = [
            n for n, t in pairs if isinstance(t, Tensor) and self.tracker.has_written(t)
        ]


def end_phase(phase: Phase) -> None:
    """During the trace of a step: tag the nodes since the end of the last phase."""
    mode: Any = get_proxy_mode()
    for node in reversed(mode.tracer.graph.nodes):
        if phase_of(node):
            break
        if node.op == "call_function":
            set_phase(node, phase)


def _own_copy(leaf: Any) -> Any:
    """One tensor may be given twice, as the tokens and as the labels."""
    return leaf.clone().detach() if isinstance(leaf, Tensor) else leaf


def _with_state(dynamic_shapes: Any, name: str) -> Any:
    if isinstance(dynamic_shapes, dict):
        return {name: {}, **dynamic_shapes}
    return ({}, *dynamic_shapes) if isinstance(dynamic_shapes, tuple | list) else dynamic_shapes


def export_step(
    step: _TracedStep,
    state: State,
    args: Any,
    kwargs: Any,
    names: Sequence[str],
    dynamic_shapes: Any,
) -> tuple[ExportedProgram, State]:
    """The program, and the part of `state` that it takes. `names` are those of `args`."""
    state_name = "training_state" if "state" in (*names, *kwargs) else "state"
    trace = _Trace(step, state)
    module = _EmptyModule(trace, [state_name, *names], kwargs)
    shapes = _with_state(dynamic_shapes, state_name)
    empty = torch.export.export(module, ({}, *args), kwargs, dynamic_shapes=shapes, strict=False)
    needed = {name: state[name] for name in trace.names}
    editor = _with_traced_graph(empty, trace, state_name)
    editor.example_inputs = ((needed, *args), kwargs)
    in_spec = pytree.tree_structure(editor.example_inputs)
    call = ModuleCallSignature([], [], in_spec, trace.out_spec, [state_name, *names, *kwargs])
    editor.calls = [ModuleCallEntry("", call)]
    _finalize(editor)
    return editor.finish(), needed


def _identifier(name: str) -> str:
    plain = re.sub(r"\W", "_", name, flags=re.ASCII)
    return f"{plain}_" if keyword.iskeyword(plain) else plain


def _argument(node: Any) -> Any:
    if not isinstance(node, Node):
        return specs.ConstantArgument("", node)
    kinds = {torch.SymInt: specs.SymIntArgument, torch.SymFloat: specs.SymFloatArgument}
    kinds |= {torch.SymBool: specs.SymBoolArgument}
    return kinds.get(type(node.meta["val"]), specs.TensorArgument)(node.name)  # type: ignore[arg-type]


def _with_traced_graph(empty: ExportedProgram, trace: _Trace, state_name: str) -> GraphEditor:
    editor = GraphEditor(empty)
    editor.fake_mode = trace.fake_mode  # type: ignore[assignment]
    graph, inputs = editor.graph, editor.inputs()
    given = trace.module.graph.find_nodes(op="placeholder")
    batch = [node for node, spec in inputs if not isinstance(spec.arg, specs.ConstantArgument)]
    copies = dict(zip(given[len(trace.state) :], batch, strict=True))
    by_name = dict(zip(trace.state, given, strict=False))
    with graph.inserting_before(next(iter(graph.nodes))):
        for name in trace.names:
            node = copies[by_name[name]] = graph.placeholder(_identifier(f"{state_name}_{name}"))
            node.target, node.meta["val"] = node.name, by_name[name].meta["val"]
    own = [_argument(copies[by_name[name]]) for name in trace.names]
    editor.signature.input_specs[:0] = [
        specs.InputSpec(specs.InputKind.USER_INPUT, a, None) for a in own
    ]
    for name, node in by_name.items():
        if node not in copies:
            copies[node] = editor.add_constant(trace.state[name])
    output = graph.output_node()
    for node in trace.written:
        copies[node] = editor.insert(output, aten.clone.default, copies[node])
    for node in trace.module.graph.find_nodes(op="get_attr"):
        setattr(editor.module, node.target, getattr(trace.module, node.target))
    with graph.inserting_before(output):
        results: Any = graph.graph_copy(trace.module.graph, copies)
    output.args = (tuple(results),)
    kind = specs.OutputKind.USER_OUTPUT
    editor.signature.output_specs = [specs.OutputSpec(kind, _argument(n), None) for n in results]
    return editor


def _finalize(editor: GraphEditor) -> None:
    retracing.lift_constants(editor)
    editor.constants = {name: t.detach() for name, t in editor.constants.items()}
    _drop_detaches(editor.graph)
    editor.graph.eliminate_dead_code()
    editor.drop_unused_constants()
    shape_env = editor.fake_mode.shape_env
    if shape_env is not None and any(n.meta.get("unbacked_bindings") for n in editor.nodes()):
        insert_deferred_runtime_asserts(editor.module, shape_env, "training step", export=True)
        for node in editor.graph.nodes:
            editor.ranges |= {
                s: shape_env.var_to_range[s] for s in node.meta.get("unbacked_bindings", ())
            }


def _drop_detaches(graph: Graph) -> None:
    """Autograd leaves one for each tensor that it saves, and they slow every later trace."""
    if not any(torch.Tag.inplace_view in getattr(node.target, "tags", ()) for node in graph.nodes):
        for node in graph.find_nodes(op="call_function", target=aten.detach.default):
            node.replace_all_uses_with(node.all_input_nodes[0])
            graph.erase_node(node)
