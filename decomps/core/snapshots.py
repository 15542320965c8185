"""Undoing what a run does to modules and to random generators."""

import contextlib
import copy
import random
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn


def snapshot_of(attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        name: (value, copy.copy(value) if isinstance(value, dict | list) else None)
        for name, value in attributes.items()
    }


def restore(attributes: dict[str, Any], snapshot: dict[str, Any]) -> None:
    attributes.clear()
    for name, (value, contents) in snapshot.items():
        attributes[name] = value
        if isinstance(contents, dict) and (value or contents):
            value.clear()
            value.update(contents)
        elif isinstance(contents, list):
            value[:] = contents


@contextlib.contextmanager
def same_attributes(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Whatever the block assigns to the modules is undone."""
    snapshots = {module: snapshot_of(vars(module)) for module in modules}
    try:
        yield
    finally:
        for module, attributes in snapshots.items():
            restore(vars(module), attributes)


@contextlib.contextmanager
def same_random_numbers() -> Iterator[None]:
    """Whatever the block draws, the next block draws too."""
    state = random.getstate()
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices=devices):
            yield
    finally:
        random.setstate(state)
