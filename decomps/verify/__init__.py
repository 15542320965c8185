"""When two results are the same, and what the right result is."""

from decomps.verify import alignment  # noqa: F401
from decomps.verify.faults import aten, fbgemm, quantisation, random, special, torchvision  # noqa: F401
