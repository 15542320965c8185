"""What differs between the releases of torch."""

import torch

RELEASE = tuple(int(part) for part in torch.__version__.split(".")[:2])

# What the kernels of 2.16 do, and those of 2.14 do not.
SAMPLES_VOLUMES_BICUBICALLY = HUBER_BACKWARD_PROMOTES = ELU_BACKWARD_KEEPS_NAN = RELEASE > (2, 14)

_ADDED_IN = {"aten._foreach_clone": (2, 12), "aten._foreach_mm": (2, 13)}


def predates(op_name: str) -> bool:
    """Whether this torch is too old to have the op, so that its absence is no cause to warn."""
    return _ADDED_IN.get(op_name, RELEASE) > RELEASE
