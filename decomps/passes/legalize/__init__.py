"""Passes that remove what a target lacks: dtypes, loops, checks, complex and sparse tensors."""
