"""Passes that keep the results and do less work."""
