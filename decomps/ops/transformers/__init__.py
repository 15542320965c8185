"""Decompositions for the ops that transformers defines."""
