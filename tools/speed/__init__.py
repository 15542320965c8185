"""Measuring the Inductor backend: the steps, the timing, the policy and the benchmark."""
