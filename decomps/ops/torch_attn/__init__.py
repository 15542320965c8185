"""Decompositions for the ops behind `varlen_attn`."""
