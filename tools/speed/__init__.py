"""Measuring the Inductor backend: the steps, the stopwatch, the policy and the benchmark."""
