"""Corrections of the kernels' known faults; docs/differences.md lists them."""
