"""Decompositions for ATen, a module per family."""
