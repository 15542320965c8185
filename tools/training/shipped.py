"""A workload's step as files, and those files running in place."""

import json
from collections.abc import Callable
from pathlib import Path

from safetensors.torch import load_file
from torch.nn import Module
from torch.optim import Optimizer

import decomps
from decomps.runtimes.protocol import Wiring
from tools.runtimes.setup import runtime_named
from tools.training.workloads import Batch

Trainer = Callable[[Batch], float]
"""It takes a step, and gives the loss."""


def save(model: Module, batch: Batch, optimizer: Optimizer, runtime: str, folder: Path) -> None:
    decomps.training_step(model, batch, optimizer).save(folder, runtime)


def trainer(folder: Path) -> Trainer:
    about = json.loads((folder / "step.json").read_bytes())
    inputs, outputs = ([port["name"] for port in about[key]] for key in ("inputs", "outputs"))
    replaced = [inputs.index(port["of"]) for port in about["outputs"] if port["role"] == "update"]
    stored = load_file(folder / about["state"])
    state = [stored[name] for name in inputs if name in stored]
    wiring = Wiring(inputs, outputs, dict(enumerate(replaced)))
    run = runtime_named(about["target"]).load_in_place(folder / about["program"], wiring, state)
    return lambda batch: run(*(batch[name] for name in inputs[len(state) :]))[0].item()
