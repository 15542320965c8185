"""FBGEMM's jagged ops. Where its wheel is absent, importing this defines `torch.ops.fbgemm`."""

from decomps.core import registry
from decomps.fbgemm import standalone
from metas.fbgemm import LIBRARY

# Importing the wheel after one of its schemas is defined would abort the process.
if not LIBRARY.is_installed() and not LIBRARY.is_defined():
    standalone.define_ops()
registry.entries()
