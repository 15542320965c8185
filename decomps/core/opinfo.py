"""The samples of torch's own operator tests. Importing them takes seconds."""

from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db

ENTRIES = {info.full_name: info for info in op_db}


def samples(name: str) -> tuple[list[Any], bool] | None:
    """An entry's samples in float32, or else int64, and whether they have gradients.

    None if the entry has no dense CPU kernel for either dtype.
    """
    info = ENTRIES[name]
    supported = info.supported_dtypes("cpu")
    dtype = next((each for each in (torch.float32, torch.int64) if each in supported), None)
    if dtype is None or "sparse" in name:
        return None
    has_gradients = dtype.is_floating_point and info.supports_autograd
    return list(info.sample_inputs("cpu", dtype, requires_grad=has_gradients)), has_gradients
