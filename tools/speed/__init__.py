"""Measuring the Inductor backend: its policy, and a benchmark on other workloads."""
