"""Metas for torchvision's detection ops."""

from metas.libraries import OpLibrary

# Importing torchvision takes seconds, and a model that uses its ops has done so.
LIBRARY = OpLibrary(
    "torchvision",
    probe="nms",
    provider="torchvision",
    advice="Install the release of torchvision that is built for this torch.",
    waits_for_provider=True,
)

UNCHECKED = "accepts arguments that the kernel refuses, or reads out of bounds on"
