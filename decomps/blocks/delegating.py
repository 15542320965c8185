"""For entries whose formula stands elsewhere already."""

from typing import Any

from decomps.core.diagnostics import Declined
from metas import checks
from metas.compat.registration import torchs_decomposition
from metas.registry import records

# What is wrong with the entries of torch that ours only guard.
LOOSE = "accepts arguments that the kernel refuses"
TAKES_INTEGERS = "accepts integers"


def by_torchs_entry(*args: Any, **kwargs: Any) -> Any:
    """The running op, by its entry in torch's global table."""
    if (entry := torchs_decomposition(checks.current_op())) is None:
        raise Declined("this torch has no decomposition of its own to build on")
    return entry(*args, **kwargs)


def by_composite(*args: Any, **kwargs: Any) -> Any:
    """The running op, by the composite that `metas` has for it."""
    if (record := records.get((checks.current_op(), "composite"))) is None:
        raise Declined("its composite does not fit this torch; see metas.status()")
    return record.function(*args, **kwargs)
