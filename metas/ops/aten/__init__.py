"""Metas for ATen, a module per family."""

from metas.libraries import OpLibrary

LIBRARY = OpLibrary("aten", probe="add")
