"""Decompositions that suit Inductor's CPU loops better than the portable ones do."""
