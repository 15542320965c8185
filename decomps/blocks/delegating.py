"""For entries that delegate to torch's decomposition, or to a composite in `metas`."""

from typing import Any

from decomps.core.diagnostics import Declined
from metas import checks
from metas.compat.registration import torch_decomposition
from metas.registry import records

# Reasons for `replaces=`, where an entry only adds checks to torch's decomposition.
UNCHECKED = "accepts arguments that the kernel refuses"
TAKES_INTEGERS = "accepts integers"


def call_torch_decomposition(*args: Any, **kwargs: Any) -> Any:
    """Compute the running op with its entry in torch's global table."""
    if (entry := torch_decomposition(checks.current_op())) is None:
        raise Declined("this torch has no decomposition of its own to build on")
    return entry(*args, **kwargs)


def call_composite(*args: Any, **kwargs: Any) -> Any:
    """Compute the running op with the composite that `metas` has for it."""
    if (record := records.get((checks.current_op(), "composite"))) is None:
        raise Declined("its composite does not fit this torch; see metas.status()")
    return record.function(*args, **kwargs)
