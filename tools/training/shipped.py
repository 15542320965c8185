"""A workload's step as files, and those files running in place."""

from collections.abc import Callable
from pathlib import Path

from torch.nn import Module
from torch.optim import Optimizer

import decomps
from decomps.runtimes.folders import load_bundle
from tools.training.workloads import Batch

Trainer = Callable[[Batch], float]
"""It takes a step, and gives the loss."""


def save(model: Module, batch: Batch, optimizer: Optimizer, runtime: str, folder: Path) -> None:
    decomps.training_step(model, batch, optimizer).save(folder, runtime, calls=0, progress=False)


def trainer(folder: Path) -> Trainer:
    model = load_bundle(folder)
    return lambda batch: float(model.step(**batch)["loss"])
