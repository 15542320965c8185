"""A workload's step as files, and those files running in place."""

import json
from collections.abc import Callable
from pathlib import Path

from torch.nn import Module
from torch.optim import Optimizer

import decomps
from decomps.runtimes.discovery import find_runtime
from decomps.runtimes.folders import load_bundle
from tools.training.workloads import Batch

Trainer = Callable[[Batch], float]
"""It takes a step, and gives the loss."""


def save(model: Module, batch: Batch, optimizer: Optimizer, runtime: str, folder: Path) -> None:
    decomps.training_step(model, batch, optimizer).save(folder, runtime)


def trainer(folder: Path) -> Trainer:
    about = json.loads((folder / "step.json").read_bytes())
    step = load_bundle(find_runtime(about["target"]), ["step"], folder)[0]["step"]
    names = [port["name"] for port in about["inputs"] if port["role"] == "batch"]
    return lambda batch: step(*(batch[name] for name in names))[0].item()
