"""A program that takes and gives tensors in a flat list, as a runtime's file does."""

from typing import Any

from torch import Tensor
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export.graph_signature import ConstantArgument, OutputKind
from torch.utils._pytree import tree_leaves, tree_structure

from decomps.passes.programs import Draft
from decomps.passes.splicing import substitute


def flat_tensors(program: ExportedProgram, args: Any, kwargs: Any) -> list[Tensor]:
    """The tensors among a call's arguments, in the order in which the program takes them."""
    names = program.call_spec.in_spec.child(1).context
    leaves = tree_leaves((args, {name: kwargs[name] for name in names}))
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def on_flat_tensors(program: ExportedProgram) -> ExportedProgram:
    """Without the numbers, strings and Nones among inputs and outputs, which export has fixed."""
    draft = Draft(program)
    signature, output = draft.signature, draft.module.graph.output_node()
    kept = [
        (spec, result)
        for spec, result in zip(signature.output_specs, output.args[0], strict=True)  # type: ignore[arg-type]
        if not isinstance(spec.arg, ConstantArgument)
    ]
    signature.output_specs = [spec for spec, _ in kept]
    output.args = (tuple(result for _, result in kept),)
    inputs = draft.inputs()
    signature.input_specs = [s for _, s in inputs if not isinstance(s.arg, ConstantArgument)]
    for node, spec in inputs:
        if isinstance(spec.arg, ConstantArgument):
            substitute(node, spec.arg.value)
    taken = tuple(range(len(signature.user_inputs)))
    given = tuple(i for i, (spec, _) in enumerate(kept) if spec.kind == OutputKind.USER_OUTPUT)
    flat = ModuleCallSignature([], [], tree_structure((taken, {})), tree_structure(given))
    draft.calls = [ModuleCallEntry("", flat)]
    if draft.example_inputs is not None:
        draft.example_inputs = tuple(flat_tensors(program, *draft.example_inputs)), {}
    return draft.finish()
