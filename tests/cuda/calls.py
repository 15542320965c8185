"""The samples, which are made for the CPU, as calls on fake CUDA tensors."""

import re

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from decomps.core.tensors import tensors_in
from decomps.verify.calls import Call
from metas.compat import tracing
from tests.cuda.fakes import fake_cuda, like_on_cuda
from tests.spoiling import without_logged_refusals

aten = torch.ops.aten
_READ_BY_THE_HOST = {
    (aten._foreach_addcdiv.Tensor, "scalars"),
    (aten._foreach_addcmul.Tensor, "scalars"),
    (aten._pack_padded_sequence.default, "lengths"),
}


def _names(call):
    return [a.name for a in call.op._schema.arguments] if hasattr(call.op, "_schema") else []


def argument_names(call):
    """The name of the argument that holds each of `call.tensors`."""
    named = [*zip(_names(call), call.args, strict=False), *call.kwargs.items()]
    return [name for name, value in named for _ in tensors_in(value)]


def host_places(call):
    """The positions of the tensors that the CUDA kernel wants on the CPU."""
    names = argument_names(call)
    return [i for i, name in enumerate(names) if (call.op, name) in _READ_BY_THE_HOST]


def distinct(calls):
    """Fake tensors have no values, so many samples are the same to them."""
    return list({(str(c), *(t.stride() for t in c.tensors)): c for c in calls}.values())


def _asking_for_cuda(call):
    """A factory has no tensor to take the device from."""
    is_factory = not call.tensors or "linspace" in str(call.op)
    if call.kwargs.get("device") is not None or (is_factory and "device" in _names(call)):
        return Call(call.op, call.args, call.kwargs | {"device": torch.device("cuda", 0)})
    return call


def _fakes(call, left_on_cpu):
    left_on_cpu = {*left_on_cpu, *host_places(call)}
    return [
        torch.empty_strided(t.shape, t.stride(), dtype=t.dtype)
        if i in left_on_cpu
        else like_on_cuda(t)
        for i, t in enumerate(call.tensors)
    ]


def outputs_on_cuda(call, left_on_cpu=()):
    """Its fake outputs, or the exception. `left_on_cpu` holds positions in `call.tensors`."""
    with without_logged_refusals(), fake_cuda():
        try:
            return tensors_in(_asking_for_cuda(call)(*_fakes(call, left_on_cpu)))
        except Exception as error:
            return error.with_traceback(None)


def traced_for_cuda(call, table, left_on_cpu=()):
    call = _asking_for_cuda(call)
    with without_logged_refusals(), fake_cuda(), tracing.using_table(table):
        return make_fx(lambda *inputs: call(*inputs), table)(*_fakes(call, left_on_cpu))


def form(tensor):
    """What a graph may rely on. The stride of a dimension of size 1 means nothing."""

    def text(values):
        return re.sub(r"u\d+", "u", str(list(values)))

    sizes = [str(n) for n in tensor.shape]
    strides = [step for step, n in zip(tensor.stride(), sizes, strict=True) if n != "1"]
    return {
        "device": tensor.device.type,
        "dtype": tensor.dtype,
        "shape": text(tensor.shape),
        "strides": "" if "0" in sizes else text(strides),
    }
