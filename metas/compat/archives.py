"""Reading a `.pt2` archive whose tensors were saved from another device."""

import contextlib
from collections.abc import Iterator

import torch

from metas.compat.patching import patched


@contextlib.contextmanager
def loading_on_cpu() -> Iterator[None]:
    """`torch.export.load` has no `map_location`. The graph keeps the devices that it names."""
    from torch.export.pt2_archive import _package

    with (
        patched(_package, deserialize_device=lambda _: torch.device("cpu")),
        patched(torch.serialization, default_restore_location=lambda storage, _: storage),
    ):
        yield
