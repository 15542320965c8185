"""Fake CUDA tensors, on any build of torch, and their graphs run on the CPU."""

import contextlib
import ctypes
import functools
from pathlib import Path

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

_CUDA, _META = 1, 14  # in c10::DeviceType


@functools.cache
def _guard_of_each_device():
    (c10,) = (Path(torch.__file__).parent / "lib").glob("libc10.*")
    registry = "_ZN3c104impl26device_guard_impl_registryE"
    return (ctypes.c_void_p * (_META + 1)).in_dll(ctypes.CDLL(str(c10)), registry)


@contextlib.contextmanager
def cuda_guard():
    """Indexing and autograd switch devices, which needs a GPU. The meta device's switch is idle."""
    with contextlib.ExitStack() as stack:
        if not torch.cuda.is_available():
            guards = _guard_of_each_device()
            stack.callback(guards.__setitem__, _CUDA, guards[_CUDA])
            guards[_CUDA] = guards[_META]
        yield


@contextlib.contextmanager
def fake_cuda():
    mode = FakeTensorMode(allow_fallback_kernels=False, shape_env=ShapeEnv(), static_shapes=True)
    with cuda_guard(), enable_python_dispatcher(), mode:
        yield mode


def like_on_cuda(tensor):
    """Call it within `fake_cuda`."""
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda")


def for_the_cpu(module):
    """The same module, whose graphs now make their tensors on the CPU."""
    for each in module.modules():
        for node in each.graph.nodes:
            node.kwargs = {
                k: torch.device("cpu") if k == "device" else v for k, v in node.kwargs.items()
            }
        each.recompile()
    return module
