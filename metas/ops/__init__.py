"""The metas: a folder for each op library, and a file for each family of ops."""
