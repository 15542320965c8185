"""Whether this torch has the private parts of Inductor that the backend builds on."""

import inspect
import pkgutil

# Each part, and the number of positional arguments that it must take if it is a function. An
# override of a method that torch has renamed would be ignored in silence.
_REQUIRED: dict[str, dict[str, int | None]] = {
    "torch._inductor.codegen.cpp": {
        "CppScheduling.kernel_proxy_cls": None,
        "CppScheduling.can_fuse_horizontal": 3,
        "CppScheduling.can_fuse_vertical": 3,
        "CppScheduling.ready_to_flush": 1,
        "CppScheduling.codegen_node": 2,
        "CppKernelProxy.kernel_cls": None,
        "CppKernelProxy.vec_kernel_cls": None,
        "CppKernelProxy.tile2d_kernel_cls": None,
        "CppKernelProxy.codegen_nodes": 2,
        "CppKernelProxy.codegen_loops": 3,
        "CppKernelProxy.decide_parallel_depth": 3,
        "CppKernel.size_hint": 1,
        "CppKernel.need_use_acc_helper": None,
        "CppKernel.indirect_assert": 5,
        "CppVecKernel._get_vec_load_line": 5,
        "CppOverrides.where": None,
        "LoopLevel.offset": None,
        "ParallelDepth": 2,
        "TilingSelect.select_tiling": 3,
        "stride_at_vec_range": 3,
    },
    "torch._inductor.codegen.common": {"device_codegens": None, "init_backend_registration": 0},
    "torch._inductor.ir": {
        "Scatter.store_output": 4,
        "ComputedBuffer._apply_loop_reordering": 4,
        "MutationLayoutSHOULDREMOVE": 1,
        "ir_dataclass": 1,
    },
    "torch._inductor.lowering": {
        "_maybe_layout_constraints": None,
        "constrain_to_fx_strides": None,
        "make_fallback": 2,
        "register_lowering": 1,
    },
    "torch._inductor.compile_fx": {"compile_fx": 2, "compile_fx_inner": 2},
    "torch._inductor.config": {
        "cpp.threads": None,
        "cpp.dynamic_threads": None,
        "unroll_reductions_threshold": None,
    },
    "torch._inductor.cpu_vec_isa": {"pick_vec_isa": 0},
    "torch._inductor.decomposition": {"select_decomp_table": 0},
}


def _problem(name: str, arguments: int | None) -> str | None:
    try:
        part = pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        return f"{name} is missing"
    if arguments is not None:
        try:
            inspect.signature(part).bind(*range(arguments))
        except TypeError:
            return f"{name} has another signature"
    return None


def incompatibility() -> str | None:
    """What is wrong with the first part that is missing or changed."""
    parts = (
        (f"{m}:{name}", count) for m, names in _REQUIRED.items() for name, count in names.items()
    )
    return next(filter(None, (_problem(*part) for part in parts)), None)
