"""A call and its outcome as files, on their way between processes."""

import itertools
import operator
import types
from pathlib import Path
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.export import ExportedProgram

from decomps.core.graphs import op_nodes
from decomps.ir.editor import GraphEditor
from metas import registry

JOB, OUTCOME, LOG = "job.pt", "outcome.pt", "log.txt"


def _load_libraries(namespaces: set[str]) -> None:
    for library in registry.libraries:
        if library.namespace in namespaces:
            library.load(is_asked_for=True)


def _load_op(name: str) -> Any:
    _load_libraries({name.partition(".")[0]})
    return operator.attrgetter(name)(torch.ops)


def _load_program(path: Path, namespaces: set[str]) -> ExportedProgram:
    _load_libraries(namespaces)
    program = torch.export.load(path)
    for op, node in op_nodes(program.graph_module):
        # Loading makes a tuple of the list that `split` gives, and converters tell the two apart.
        if len(op._schema.returns) == 1 and isinstance(node.meta.get("val"), tuple):
            node.meta["val"] = list(node.meta["val"])
    return GraphEditor(program).finish()  # which mends the ranges of derived sizes


def write(value: Any, path: Path) -> None:
    """Pickle `value`, which may hold lambdas, tensors, ops and exported programs."""
    import cloudpickle

    files = (path.with_name(f"{path.stem}-{i}.pt2") for i in itertools.count())

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> Any:
            if isinstance(item, OpOverload | OpOverloadPacket):
                return _load_op, (str(item),)
            if isinstance(item, ExportedProgram):
                torch.export.save(item, file := next(files))
                namespaces = {op.namespace for op, _ in op_nodes(item.graph_module)}
                return _load_program, (file, namespaces)
            return super().reducer_override(item)

    module = types.SimpleNamespace(__name__="cloudpickle", Pickler=Pickler, dump=cloudpickle.dump)
    torch.save(value, path, pickle_module=module, pickle_protocol=4)


def read(path: Path) -> Any:
    return torch.load(path, weights_only=False)
