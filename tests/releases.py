"""The tests that fail through a fault or a change of one release of torch, with the cause."""

import re

import pytest

from metas.compat.versions import RELEASE

IN_2_11 = {
    r"first_sample.*aten._unique2?\.default": "its fake kernel is missing, or gives float indices",
    r"first_sample.*aten._convolution\.": "it has no fake kernel",
    r"first_sample.*aten._scaled_mm_v2": "it has no CPU kernel",
    r"they_compile_to_core_aten": "Dynamo cannot trace the fused Adagrad",
    r"a_write_to_the_view_reaches": "its symbolic sizes fail on a view of another dtype",
    r"with_their_kernels\[nn.functional.(logsigmoid|multilabel_soft)": (
        "its entry ignores the kernel's buffer, which 16 bits have rounded"
    ),
    r"may_be_zero\[log_softmax": "its entry asserts that there is a row",
    r"what_remains_without_a_meta": "it lacks two metas that later releases have",
    r"our_table_alone\[effects": "it does not wrap the check in with_effects",
}
CRASHES_2_11 = {r"refused_with_the_cause\[aten._embedding_bag": "its kernel crashes on bad input"}
IN_2_16 = {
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
