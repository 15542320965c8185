"""The protocol of a runtime. These names are for runtimes, in this package or outside it."""

from decomps.bundle.methods import Method, Port
from decomps.core.arrays import Array, digest_of, to_array, to_tensor
from decomps.runtimes.protocol import Runtime

__all__ = ["Array", "Method", "Port", "Runtime", "digest_of", "to_array", "to_tensor"]
