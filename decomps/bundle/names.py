"""The user's names for the tensors that a program takes and gives."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument
from torch.utils._pytree import TreeSpec, tree_flatten_with_path

T = TypeVar("T")


def paths(structure: TreeSpec) -> Iterator[list[Any]]:
    """The keys and indices that lead to each leaf."""
    try:
        leaves = tree_flatten_with_path(structure.unflatten([object()] * structure.num_leaves))[0]
    except Exception:  # a container of the user's that checks its contents, or has no keys
        leaves = []
    if len(leaves) != structure.num_leaves:
        for i, child in enumerate(structure.children()):
            yield from ([i, *rest] for rest in paths(child))
    for path, _ in leaves if len(leaves) == structure.num_leaves else ():
        yield [dataclasses.astuple(key)[0] for key in path]  # type: ignore[call-overload]


def dotted(*parts: Any) -> str:
    return ".".join(map(str, parts))


def of_tensors(items: Iterable[T], specs: list[Any]) -> list[T]:
    """Given an item for each of the user's inputs or outputs: those that export has not fixed."""
    own = [spec for spec in specs if spec.kind.name in ("USER_INPUT", "USER_OUTPUT")]
    pairs = zip(items, own, strict=True)
    return [item for item, spec in pairs if not isinstance(spec.arg, ConstantArgument)]


def input_paths(program: ExportedProgram) -> list[list[Any]]:
    """For each input: the name of its argument, and its path within that."""
    call, specs = program.module_call_graph[0].signature, program.graph_signature.input_specs
    assert call is not None
    args, kwargs = call.in_spec.children()
    arguments = call.forward_arg_names or []
    if len(arguments) < args.num_children:
        given = [[spec.arg.name] for spec in specs if spec.kind.name == "USER_INPUT"]
        return of_tensors(given, specs)
    found = [[arguments[place], *rest] for place, *rest in paths(args)]
    return of_tensors([*found, *paths(kwargs)], specs)


def of_inputs(program: ExportedProgram) -> list[str]:
    return [dotted(*path) for path in input_paths(program)]


def of_outputs(program: ExportedProgram) -> list[str]:
    """The keys of a dict or the fields of a class; else `output`, or `output.0` and so on."""
    found = [
        dotted(*path) if path and isinstance(path[0], str) else dotted("output", *path)
        for path in paths(program.call_spec.out_spec)
    ]
    return of_tensors(found, program.graph_signature.output_specs)
