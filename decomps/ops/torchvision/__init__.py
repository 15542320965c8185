"""Torchvision's detection ops. Their entries are there once the user has imported torchvision."""
