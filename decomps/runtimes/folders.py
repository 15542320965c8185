"""A bundle's folder: the runtime's files, the state, and a JSON description of each method."""

import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from decomps.bundle import description
from decomps.bundle.arrays import cast_like, to_array
from decomps.bundle.methods import Method
from decomps.core.target import Runner
from decomps.core.tensors import as_pairs
from decomps.runtimes.protocol import Runtime, State, convert, on_tensors

STATE_FILE = "state.safetensors"


def state_for(methods: Iterable[Method], state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The entries that the lowered methods take, on the CPU and in the dtypes that they declare."""
    return {
        port.name: cast_like(state[port.name].cpu(), declared).contiguous()
        for method in methods
        for port, declared in zip(method.inputs, method.input_values(), strict=True)
        if port.role == "state"
    }


def write_bundle(
    runtime: Runtime,
    methods: Mapping[str, Method],
    state: Mapping[str, Tensor],
    notes: Sequence[str],
    folder: Path,
) -> None:
    """The methods must be lowered for `runtime`."""
    from safetensors.torch import save_file

    stored = {name: as_pairs(t) for name, t in state_for(methods.values(), state).items()}
    save_file(stored, folder / STATE_FILE, metadata={"version": str(description.VERSION)})
    head = {
        "version": description.VERSION,
        "target": runtime.name,
        "converted_with": runtime.versions() | {"torch": str(torch.__version__)},
        "state": STATE_FILE,
    }
    for name, own in convert(runtime, methods, folder).items():
        file = folder / f"{name}.json"
        file.write_text(json.dumps(head | own | {"notes": list(notes)}, indent=1) + "\n", "utf-8")
        shutil.copymode(file, folder / STATE_FILE)  # safetensors writes it for the owner alone


def load_bundle(
    runtime: Runtime, names: Iterable[str], folder: Path
) -> tuple[dict[str, Runner], State]:
    """The named methods as functions of tensors, and the state that they share."""
    from safetensors.torch import load_file

    methods = {name: json.loads((folder / f"{name}.json").read_bytes()) for name in names}
    state = {name: to_array(t) for name, t in load_file(folder / STATE_FILE).items()}
    loaded = runtime.load(methods, folder, state)
    return {name: on_tensors(loaded[name], methods[name]) for name in methods}, state
