"""Lets export pass the Python code around packed sequences, which turns sizes into ints."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from metas.compat import importing
from metas.compat.patching import Undo, assign, in_turn, patched

_EXPORT = "torch.export._trace"


def _unless_packed(check: Callable[..., None]) -> Callable[..., None]:
    """It reads the batch off `batch_sizes`. The layer's composite checks the same."""

    def check_forward_args(self: Any, input: Tensor, hidden: Any, batch_sizes: Any) -> None:
        if batch_sizes is None:
            check(self, input, hidden, None)
        else:
            self.check_input(input, batch_sizes)

    return check_forward_args


def _pad_packed_sequence(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: float, total_length: Any
) -> tuple[Tensor, Tensor]:
    """The op takes only an int for `total_length`; 0 stands for the longest sequence."""
    is_fixed = isinstance(total_length, int)
    padded, lengths = torch._pad_packed_sequence(
        data, batch_sizes, batch_first, padding_value, total_length if is_fixed else 0
    )
    longest = padded.shape[batch_first]
    if is_fixed or str(total_length) == str(longest):
        return padded, lengths
    widths = [0, 0] * (padded.ndim - 1 - batch_first) + [0, total_length - longest]
    return torch.constant_pad_nd(padded, widths, padding_value), lengths


def _export(export: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with contextlib.ExitStack() as stack:
        stack.enter_context(patched(torch._VF, _pad_packed_sequence=_pad_packed_sequence))
        for layer in (torch.nn.RNNBase, torch.nn.LSTM):
            check = _unless_packed(layer.check_forward_args)
            stack.enter_context(patched(layer, check_forward_args=check))
        return export(*args, **kwargs)


def patch_export() -> Undo:
    """Export takes a second to import, so this waits until someone else has imported it."""
    undos = []

    def apply() -> None:
        names = vars(sys.modules[_EXPORT])
        if original := names.get("_non_strict_export"):
            undos.append(assign(names, "_non_strict_export", functools.partial(_export, original)))

    if _EXPORT in sys.modules:
        apply()
    else:
        undos.append(importing.after_import(_EXPORT, apply))
    return lambda: in_turn(*undos)()
