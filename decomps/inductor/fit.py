"""Whether the private parts of Inductor that the backend builds on are where they were."""

import functools
import inspect
import pkgutil
from types import ModuleType

NEWEST_TESTED = (2, 16)

_CPP, _IR = "torch._inductor.codegen.cpp", "torch._inductor.ir"
_SCHEDULER, _PARTITIONER = "torch._inductor.scheduler", "torch._functorch.partitioners"
# What we override or replace, and the module that must still use it. An override that nothing
# calls raises no error, and a scatter that must run in order would then run on many threads.
_HOOKS = {
    f"{_CPP}:CppScheduling.kernel_proxy_cls": _CPP,
    f"{_CPP}:CppScheduling.can_fuse_horizontal": _SCHEDULER,
    f"{_CPP}:CppScheduling.can_fuse_vertical": _SCHEDULER,
    f"{_CPP}:CppScheduling.ready_to_flush": _SCHEDULER,
    f"{_CPP}:CppScheduling.codegen_node": _SCHEDULER,
    f"{_CPP}:CppKernelProxy.codegen_nodes": _CPP,
    f"{_CPP}:CppKernelProxy.decide_parallel_depth": _CPP,
    f"{_CPP}:CppVecKernel._get_vec_load_line": _CPP,
    f"{_CPP}:CppVecKernel._get_store_line": _CPP,
    f"{_CPP}:CppKernelProxy.vec_kernel_cls": _CPP,
    f"{_CPP}:CppKernelProxy.kernel_cls": _CPP,
    f"{_CPP}:CppKernelProxy.codegen_loops": _CPP,
    f"{_CPP}:CppKernel.indirect_assert": _CPP,
    f"{_CPP}:LoopLevel.offset": _CPP,
    f"{_CPP}:stride_at_vec_range": _CPP,
    f"{_CPP}:TilingSelect": _CPP,
    f"{_CPP}:TilingSelect.select_tiling": _CPP,
    f"{_IR}:Scatter.store_output": _IR,
    f"{_IR}:ComputedBuffer._apply_loop_reordering": _IR,
    f"{_PARTITIONER}:get_default_op_list": _PARTITIONER,
    "torch._inductor.compile_fx:min_cut_rematerialization_partition": "torch._inductor.compile_fx",
    "torch._inductor.async_compile:AsyncCompile.cpp_pybinding": _CPP,
    "torch._inductor.codegen.common:device_codegens": "torch._inductor.codegen.common",
    "torch._inductor.lowering:_maybe_layout_constraints": "torch._inductor.lowering",
    "torch._inductor.lowering:make_fallback": "torch._inductor.lowering",
    "torch._inductor.lowering:constrain_to_fx_strides": "torch._inductor.lowering",
    "torch._inductor.config:cpp.threads": "torch._inductor.utils",
    "torch._inductor.config:cpp.dynamic_threads": _CPP,
    "torch._inductor.config:unroll_reductions_threshold": _IR,
}


@functools.cache
def _source(module: ModuleType) -> str:
    return inspect.getsource(module)


def _is_used(name: str, user: str) -> bool:
    lines = _source(pkgutil.resolve_name(user)).splitlines()
    uses = (line for line in lines if name in line)
    return any(not line.lstrip().startswith(("def ", "class ", "#")) for line in uses)


def moved_hook() -> str | None:
    """The first that is gone, or that torch no longer uses."""
    for hook, user in _HOOKS.items():
        try:
            pkgutil.resolve_name(hook)
            if not _is_used(hook.replace(":", ".").rpartition(".")[2], user):
                return f"{user} no longer uses {hook}"
        except (AttributeError, ImportError, OSError) as error:
            return f"{hook} is gone: {error}"
    return None
