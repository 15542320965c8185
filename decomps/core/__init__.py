"""Entries, their registry, targets, and the choice of a table. This package knows no op."""
