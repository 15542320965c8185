"""Corrections of the kernels' known faults; docs/checking.md lists them."""
