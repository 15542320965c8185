"""The protocol of a runtime. These names are for runtimes, in this package or outside it."""

from decomps.bundle.description import Description
from decomps.bundle.methods import Method, Port
from decomps.core.arrays import Array, digest_of, to_array, to_tensor
from decomps.runtimes.protocol import LoadedMethod, Runtime, State

__all__ = [
    "Array",
    "Description",
    "LoadedMethod",
    "Method",
    "Port",
    "Runtime",
    "State",
    "digest_of",
    "to_array",
    "to_tensor",
]
