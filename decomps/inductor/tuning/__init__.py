"""Measuring what the Inductor backend's policy is read from."""
