"""Invalid calls, made from valid ones: one argument gets another rank, dtype, size or index."""

import logging

import torch
from torch import Tensor

from decomps.verify.calls import Call, exact_copy, is_inexact
from metas.compat.patching import patched

_BAD_NUMBERS = {"dim": 99, "dimension": 99, "window_length": -3, "steps": -3, "row": -3, "n": -3}
_BAD_NUMBERS |= {"size": [-3, 2]}


def _spoiled(tensor):
    yield "more dimensions", tensor[None, None]
    if tensor.ndim and tensor.numel():
        yield "fewer dimensions", tensor[0].clone()
        yield "longer", torch.cat([tensor, tensor[:1], tensor[:1]])
    if tensor.ndim > 1 and tensor.numel():
        yield "wider", torch.cat([tensor, tensor[..., :1], tensor[..., :1]], -1)
    if is_inexact(tensor):
        yield "integers", tensor.real.double().nan_to_num(0, 0, 0).long()
        yield "another precision", tensor.to(torch.cdouble if tensor.is_complex() else torch.double)
    else:
        yield "floats", tensor.float()
    if tensor.dtype in (torch.int32, torch.int64):
        yield "out of range", tensor + 1000


def spoiled_calls(call):
    """Each with a label: the argument's name, and what was done to it."""
    names = [a.name for a in call.op._schema.arguments]
    owners = [
        name
        for name, value in [*zip(names, call.args, strict=False), *call.kwargs.items()]
        for leaf in (value if isinstance(value, list | tuple) else [value])
        if isinstance(leaf, Tensor)
    ]
    tensors = call.tensors
    for i, (name, tensor) in enumerate(zip(owners, tensors, strict=True)):
        for kind, bad in _spoiled(tensor) if owners.index(name) == i else ():
            yield f"{name}: {kind}", call.with_tensors([*tensors[:i], bad, *tensors[i + 1 :]])
    for i, (name, value) in enumerate(zip(names, call.args, strict=False)):
        if type(value) is type(bad := _BAD_NUMBERS.get(name, ...)):
            yield (
                f"{name}: {bad}",
                Call(call.op, (*call.args[:i], bad, *call.args[i + 1 :]), call.kwargs),
            )


def without_logged_refusals():
    """Fake tensors log a traceback for each call that a meta refuses, which is slow."""
    return patched(logging.getLogger("torch._subclasses.fake_tensor"), disabled=True)


def raises(function, *args):
    try:
        with without_logged_refusals():
            function(*args)
    except Exception:
        return True
    return False


def run(call, mode):
    with mode:
        call(*map(exact_copy, call.tensors))
