"""Measuring the runtimes: their ops, torch's operator tests, and pretrained models."""
