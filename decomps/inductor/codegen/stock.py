"""What stock Inductor does under its present settings."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch._inductor import config
from torch._inductor.decomposition import select_decomp_table


def decompositions() -> dict[Any, Callable[..., Any]]:
    return dict(select_decomp_table())


def generates_cpp(tensors: Sequence[Tensor]) -> bool:
    """Our lowerings are correct only under our scheduling of the C++ loops."""
    return config.cpu_backend == "cpp" and all(t.device.type == "cpu" for t in tensors)


def draws_like_eager() -> bool:
    return config.fallback_random
