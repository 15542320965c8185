"""The ops that have a kernel on CUDA alone."""
