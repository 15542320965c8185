"""Editing an exported program."""
