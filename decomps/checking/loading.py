"""`decomps.load`, and programs from a GPU on a machine that has none."""

import os
from typing import IO

import torch
from torch.export import ExportedProgram

from decomps.core import registry
from decomps.core.graphs import op_nodes
from decomps.passes.legalize import devices
from decomps.verify import cuda
from metas.compat import archives


def load(file: str | os.PathLike[str] | IO[bytes]) -> ExportedProgram:
    """As `torch.export.load`, but the program is on the CPU, wherever it was exported."""
    registry.entries()  # the file may name the ops of a library
    with archives.loading_on_cpu():
        program = devices.on_the_cpu(torch.export.load(file))
    provide_stand_ins(program)
    return program


def lacks_its_device(program: ExportedProgram) -> bool:
    kinds = {device.type for device in devices.other_devices(program)}
    return not all(torch.get_device_module(kind).is_available() for kind in kinds)


def provide_stand_ins(program: ExportedProgram) -> list[str]:
    """For the ops that have no CPU kernel, if the program is on the CPU. Returns their names."""
    if devices.other_devices(program):
        return []
    names = sorted({str(op) for op, _ in op_nodes(program.graph_module) if cuda.serves(op)})
    if names:
        cuda.install()
    return names
