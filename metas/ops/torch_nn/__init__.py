"""Checks and derivatives for the custom ops that `torch.nn` defines in Python."""

from metas.libraries import OpLibrary

LIBRARY = OpLibrary(
    "torch_nn",
    probe="_linear_cross_entropy_batch_chunked",
    provider="torch.nn.modules.linear_cross_entropy",
)
