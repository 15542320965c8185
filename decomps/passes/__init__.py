"""Rewrites of a whole graph, which a table cannot express."""
