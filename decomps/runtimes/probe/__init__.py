"""Measuring which calls of each op a runtime computes correctly."""
