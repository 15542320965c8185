"""Differential testing: random programs of several ops on a target, beside eager."""
