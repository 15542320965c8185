"""Arithmetic, indexing, reductions and views."""
