"""What differs between the releases of torch."""

import torch

RELEASE = tuple(int(part) for part in torch.__version__.split(".")[:2])

# What the kernels of 2.16 do, and those of 2.14 do not.
SAMPLES_VOLUMES_BICUBICALLY = HUBER_BACKWARD_PROMOTES = ELU_BACKWARD_KEEPS_NAN = RELEASE > (2, 14)
HARDTANH_SATURATES_LIMITS = NAN_GETS_NO_CLIPPED_GRADIENT = POLAR_TAKES_HALF = RELEASE > (2, 14)
CHUNKED_LOSS_TAKES_PROBABILITIES = RELEASE > (2, 14)
MEAN_OF_INTEGERS_RAISES = NotImplementedError if RELEASE > (2, 14) else RuntimeError

# Torch 2.11 needs the metas in torch_2_11.py, and its Inductor counts a negative index of an
# embedding from the end.
IS_2_11 = RELEASE == (2, 11)
INDUCTOR_CHECKS_EMBEDDINGS = not IS_2_11

_LANCZOS = ["aten._upsample_lanczos2d_aa.default", "aten._upsample_lanczos2d_aa_backward"]
MISSING_OPS = {
    "transformers.grouped_mm_fallback_backward",  # younger than its forward
    *(["aten._foreach_clone", "aten._foreach_mm"] if RELEASE < (2, 13) else []),
    *(_LANCZOS if RELEASE < (2, 13) else []),
    *(["aten.cholesky"] if RELEASE > (2, 13) else []),
}
"""Ops that this release is too old or too new to have, so their absence raises no warning."""
