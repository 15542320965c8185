"""ExecuTorch, with the XNNPACK delegate and its own portable kernels."""
