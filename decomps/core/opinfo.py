"""The samples of torch's own operator tests. Importing them takes seconds."""

from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db

ENTRIES = {info.full_name: info for info in op_db}


def samples(name: str, dtype: torch.dtype | None = None) -> tuple[list[Any], bool] | None:
    """An entry's samples, by default in float32 or else int64, and whether they have gradients.

    None if the entry has no dense CPU kernel for that dtype.
    """
    info = ENTRIES[name]
    wanted = (torch.float32, torch.int64) if dtype is None else (dtype,)
    dtype = next((each for each in wanted if each in info.supported_dtypes("cpu")), None)
    if dtype is None or "sparse" in name:
        return None
    has_gradients = (dtype.is_floating_point or dtype.is_complex) and info.supports_autograd
    has_gradients &= dtype in info.supported_backward_dtypes("cpu")
    return list(info.sample_inputs("cpu", dtype, requires_grad=has_gradients)), has_gradients
