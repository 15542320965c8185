"""Writing a step for a runtime: its file, the state, and a description of both."""

import contextlib
import errno
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node

from decomps.bundle.steps import FlatStep, Port
from decomps.core.diagnostics import recording
from decomps.core.target import Target
from decomps.lowering.export import lower_with
from decomps.runtimes.protocol import MissingRuntime, Runtime
from decomps.training.errors import TrainingError

FORMAT_VERSION = 1
STATE_FILE, DESCRIPTION_FILE = "state.safetensors", "step.json"


def program_file(runtime: Runtime) -> str:
    return f"step{runtime.suffix}"


def require_runtime(target: Target) -> Runtime:
    if not isinstance(target, Runtime):
        advice = "`lower(step.program, target=...)` gives the program for its converter"
        raise TrainingError(f"{target.name} has no file format of its own: {advice}")
    target.versions()
    try:
        import safetensors  # noqa: F401
    except ImportError:
        text = f"safetensors is not installed: pip install 'torch-decomps[{target.name}]'"
        raise MissingRuntime(text) from None
    return target


def lowered(
    step: FlatStep, table: Mapping[Any, Any], max_size: int | None
) -> tuple[FlatStep, list[str]]:
    """The step in the ops of the table's target, and what it gave up for that."""
    with recording() as diagnostics:
        program, _ = lower_with(step.program, table, max_size)
    return step._replace(program=program), diagnostics.losses


def declared_inputs(program: ExportedProgram) -> list[Any]:
    """The fake values of the inputs that a caller gives."""
    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    return [nodes[str(name)].meta["val"] for name in program.graph_signature.user_inputs]


def as_declared(tensor: Tensor, like: Tensor) -> Tensor:
    """A target may take complex numbers as pairs, and a narrower dtype."""
    if tensor.is_complex() and not like.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.to("cpu", like.dtype).contiguous()


def state_for(step: FlatStep, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    pairs = zip(step.inputs, declared_inputs(step.program), strict=True)
    return {p.name: as_declared(state[p.name], like) for p, like in pairs if p.role == "state"}


def _entry(port: Port, value: Any) -> dict[str, Any]:
    if not isinstance(value, Tensor):
        raise TrainingError(f"{port.name} is a dynamic number, but a file has only tensors")
    shape: list[int | str] = [size if isinstance(size, int) else str(size) for size in value.shape]
    return {
        "name": port.name,
        "role": port.role,
        **({"of": port.of} if port.of else {}),
        "dtype": str(value.dtype.to_real() if value.is_complex() else value.dtype).split(".")[1],
        "shape": shape + [2] * value.is_complex(),
    }


def _description(step: FlatStep, runtime: Runtime, notes: Sequence[str]) -> dict[str, Any]:
    results: Sequence[Node] = step.program.graph.output_node().args[0]  # type: ignore[assignment]
    outputs = [
        _entry(port, node.meta["val"])
        for port, node in zip(step.outputs, results, strict=True)
        if port.role != "update" or runtime.returns_updates
    ]
    inputs = list(map(_entry, step.inputs, declared_inputs(step.program)))
    for place in step.wiring().updates.values():
        inputs[place]["updated"] = True
    sizes = {
        str(symbol): {
            "min": int(span.lower) if span.lower.is_Integer else None,
            "max": int(span.upper) if span.upper.is_Integer else None,
        }
        for symbol, span in step.program.range_constraints.items()
    }
    return {
        "version": FORMAT_VERSION,
        "target": runtime.name,
        "converted_with": runtime.versions() | {"torch": str(torch.__version__)},
        "program": program_file(runtime),
        "state": STATE_FILE,
        "inputs": inputs,
        "outputs": outputs,
        "sizes": sizes,
        "notes": list(notes),
    }


def write(
    step: FlatStep,
    state: Mapping[str, Tensor],
    runtime: Runtime,
    notes: Sequence[str],
    folder: Path,
) -> None:
    """`step` is lowered for `runtime`."""
    from safetensors.torch import save_file

    description = _description(step, runtime, notes)
    runtime.convert_in_place(step.program, step.wiring(), folder / program_file(runtime))
    reals = {
        name: torch.view_as_real(t) if t.is_complex() else t
        for name, t in state_for(step, state).items()
    }
    save_file(reals, folder / STATE_FILE, metadata={"version": str(FORMAT_VERSION)})
    (folder / DESCRIPTION_FILE).write_text(json.dumps(description, indent=1) + "\n", "utf-8")
    shutil.copymode(folder / DESCRIPTION_FILE, folder / STATE_FILE)  # it was for the owner alone


@contextlib.contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """A draft whose files move to `folder` if the block succeeds. Other files there stay."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, "it is a file, not a folder", str(folder))
    home = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    with tempfile.TemporaryDirectory(dir=home, prefix=".decomps-") as draft:
        yield Path(draft)
        folder.mkdir(parents=True, exist_ok=True)
        for name in os.listdir(draft):
            Path(draft, name).replace(folder / name)
