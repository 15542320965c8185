"""Caching the lists of ops that torch builds anew for every export and every conversion."""

import functools
import sys

from metas.compat.patching import Undo, assign, chain_undos


def cache_op_listings() -> Undo:
    """For a process that converts thousands of small programs, and defines no more ops."""
    from torch._export import utils
    from torch.export import decomp_utils, exported_program

    everything = functools.cache(utils._collect_all_valid_cia_ops)
    by_namespace = functools.cache(utils._collect_all_valid_cia_ops_for_namespace)
    undos = [assign(vars(utils), "_collect_all_valid_cia_ops_for_namespace", by_namespace)]
    undos += [
        assign(vars(module), "_collect_all_valid_cia_ops", lambda: set(everything()))
        for module in (decomp_utils, exported_program)
    ]
    if onnx := sys.modules.get("torch.onnx._internal.exporter._registration"):
        original = vars(onnx.ONNXRegistry)["from_torchlib"]
        translations = functools.cache(onnx.ONNXRegistry.from_torchlib)
        onnx.ONNXRegistry.from_torchlib = staticmethod(translations)
        translations()
        undos.append(lambda: setattr(onnx.ONNXRegistry, "from_torchlib", original))
    return chain_undos(*undos)
