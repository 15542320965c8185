"""Caches for lists that torch builds anew in every export and conversion.

They are for tests and for the processes that convert programs, never a user's own, so have no undo.
"""

import functools
import sys


def load_composite_ops_once() -> None:
    """Torch looks them all up again for each namespace. A later op is loaded by its own use."""
    from torch._export import utils

    utils._materialize_cpp_cia_ops = functools.cache(utils._materialize_cpp_cia_ops)


def list_onnx_translations_once() -> None:
    """Only where no op library is imported later: its translations would be missing."""
    if onnx := sys.modules.get("torch.onnx._internal.exporter._registration"):
        translations = functools.cache(onnx.ONNXRegistry.from_torchlib)
        onnx.ONNXRegistry.from_torchlib = staticmethod(translations)
        translations()
