"""What differs between the releases of torch."""

import torch

RELEASE = tuple(int(part) for part in torch.__version__.split(".")[:2])

# What the kernels of 2.16 do, and those of 2.14 do not.
SAMPLES_VOLUMES_BICUBICALLY = HUBER_BACKWARD_PROMOTES = ELU_BACKWARD_KEEPS_NAN = RELEASE > (2, 14)
HARDTANH_SATURATES_LIMITS = NAN_GETS_NO_CLIPPED_GRADIENT = POLAR_TAKES_HALF = RELEASE > (2, 14)
CHUNKED_LOSS_TAKES_PROBABILITIES = RELEASE > (2, 14)
MEAN_OF_INTEGERS_RAISES = NotImplementedError if RELEASE > (2, 14) else RuntimeError

# The fake kernels of 2.11 give indices and counts the dtype of the input.
UNIQUE_HAS_A_META = BINCOUNT_HAS_ITS_DTYPE = RELEASE > (2, 11)
# It has none for `_convolution`, and its `view_copy` asks for the strides of a view.
CONVOLUTION_WITH_HINTS_HAS_A_META = VIEW_COPY_TAKES_ANY_STRIDES = RELEASE > (2, 11)
# Its Inductor counts a negative index of an embedding from the end.
INDUCTOR_CHECKS_EMBEDDINGS = RELEASE > (2, 11)

_LANCZOS = ["aten._upsample_lanczos2d_aa.default", "aten._upsample_lanczos2d_aa_backward"]
MISSING_OPS = {
    "transformers.grouped_mm_fallback_backward",  # younger than its forward
    *(["aten._foreach_clone", "aten._foreach_mm"] if RELEASE < (2, 13) else []),
    *(_LANCZOS if RELEASE < (2, 13) else []),
    *(["aten.cholesky"] if RELEASE > (2, 13) else []),
}
"""This release is too old or too new for these, so their absence is no cause to warn."""
