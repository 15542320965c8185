"""Where FBGEMM's wheel is absent, importing this defines its jagged ops as `torch.ops.fbgemm`."""

from decomps.core import registry
from decomps.ops.fbgemm import standalone
from metas.ops.fbgemm import LIBRARY

# Importing the wheel after one of its schemas is defined would abort the process.
if not LIBRARY.is_installed() and not LIBRARY.is_defined():
    standalone.define_ops()
registry.entries()
