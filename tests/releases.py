"""The tests that fail through a fault or a change of one release of torch, with the cause."""

import re

import pytest

from metas.compat.versions import RELEASE

IN_2_11 = {
    r"(matches_eager|symbolic_sizes|drawn_sizes|spoiled).*aten._scaled_mm_v2": (
        "it has no CPU kernel"
    ),
    r"symbolic_sizes.*aten.(convolution|_slow_conv2d)_backward": (
        "its second derivative of a convolution cannot take symbolic sizes"
    ),
    r"refused_with_the_cause\[aten._scaled_mm.default": "its kernel fails an assert of its own",
    r"spoiled.*aten.(addmv|binary_cross_entropy_with_logits|(hardtanh|mse_loss)_backward).def": (
        "its kernel and its meta treat mixed dtypes otherwise than later releases"
    ),
    r"spoiled.*aten.log_sigmoid_backward": "its kernel misreads an input that is broadcast",
    r"drawn_sizes.*aten.addr": "its derivative calls mv with mixed dtypes",
    r"loads_runs_lowers_and_checks\[flash": "it cannot save the op's uint64 output",
    r"any_order_of_imports\[(import (metas, )?fbgemm_gpu|order4)": (
        "FBGEMM 1.6 logs a warning when the user imports it"
    ),
    r"they_compile_to_core_aten": "Dynamo cannot trace the fused Adagrad",
    r"a_write_to_the_view_reaches": "its symbolic sizes fail on a view of another dtype",
    r"with_their_kernels\[nn.functional.(logsigmoid|multilabel_soft)": (
        "its entry ignores the kernel's buffer, which 16 bits have rounded"
    ),
    r"may_be_zero\[log_softmax": "its entry asserts that there is a row",
    r"our_table_alone\[effects": "it does not wrap the check in with_effects",
}
CRASHES_2_11 = {
    r"refused_with_the_cause\[aten.(_embedding_bag|linalg_ldl_solve)": "its kernel crashes on them"
}
IN_2_16 = {
    r"info_names_a_nan": "its LAPACK reports a NaN at an earlier step",
    r"each_transform.*_cdist_backward": "its vmap rule batches the gradient alone; we refuse that",
    r"non_finite-aten.hardshrink.default": "every trace gives a NaN a gradient, before any table",
    r"dtypes-aten._fused_moving_avg": "it refuses complex numbers with a TypeError",
    r"way_round\[validate_args=False-minimal": "it exports the validation, so nothing stops",
    r"way_round\[Keep it a tensor-None": "Dynamo fails within itself, and names no cause",
}
CAUSES = {(2, 11): IN_2_11 | CRASHES_2_11, (2, 16): IN_2_16}


def mark(item):
    for pattern, cause in CAUSES.get(RELEASE, {}).items():
        if re.search(pattern, item.name):
            reason = f"torch {RELEASE[0]}.{RELEASE[1]}: {cause}"
            item.add_marker(pytest.mark.xfail(reason=reason, run=pattern not in CRASHES_2_11))
