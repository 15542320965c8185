"""Backends: which calls each one runs, how a table is fitted to that, and how to run a program."""
