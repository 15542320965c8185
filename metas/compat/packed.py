"""Keeps sizes symbolic in torch's Python code for packed sequences, which would make them ints."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from metas.compat import importing
from metas.compat.patching import Undo, patched


def _unless_packed(check: Callable[..., None]) -> Callable[..., None]:
    """Torch's check reads the data of `batch_sizes`. The layer's composite checks the same."""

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
    def wrap(export: Callable[..., Any]) -> Callable[..., Any]:
        return functools.partial(_export, export)

    return importing.wrap_once_imported("torch.export._trace", "_non_strict_export", wrap)
