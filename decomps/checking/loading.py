"""`decomps.load`."""

import os
from typing import IO

import torch
from torch.export import ExportedProgram

from decomps.core.graphs import op_nodes
from decomps.passes import devices
from decomps.passes.programs import Draft
from decomps.verify import cuda
from metas.compat import archives


def load(file: str | os.PathLike[str] | IO[bytes]) -> ExportedProgram:
    """As `torch.export.load`, but the program is on the CPU, wherever it was exported."""
    with archives.tensors_to_the_cpu():
        program = torch.export.load(file)
    return runnable_on_the_cpu(program)


def runnable_on_the_cpu(program: ExportedProgram) -> ExportedProgram:
    if devices.other_devices(program.graph_module):
        devices.to_cpu(draft := Draft(program))
        program = draft.finish()
    if any(cuda.serves(op) for op, _ in op_nodes(program.graph_module)):
        cuda.install()
    return program
