"""The tests that fail through a fault of torch 2.11, with that fault."""

import re

import pytest

from metas.compat.versions import RELEASE

FAULTS = {
    r"first_sample.*aten._unique2?\.default": "its fake kernel is missing, or gives float indices",
    r"first_sample.*aten._convolution\.": "it has no fake kernel",
    r"first_sample.*aten._scaled_mm_v2": "it has no CPU kernel",
    r"may_be_zero\[log_softmax": "its entry asserts that there is a row",
    r"what_remains_without_a_meta": "it lacks two metas that later releases have",
    r"our_table_alone\[effects": "it does not wrap the check in with_effects",
}
CRASHES = {r"refused_with_the_cause\[aten._embedding_bag": "its kernel crashes on bad input"}


def mark(item):
    for pattern, fault in (FAULTS | CRASHES).items() if RELEASE < (2, 12) else ():
        if re.search(pattern, item.name):
            item.add_marker(pytest.mark.xfail(reason=f"torch 2.11: {fault}", run=pattern in FAULTS))
