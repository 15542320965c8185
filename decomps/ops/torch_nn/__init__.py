"""The custom ops that `torch.nn` defines in Python."""
