"""Metas for the ops that PT2E quantisation puts into a graph."""

from metas.libraries import OpLibrary

LIBRARY = OpLibrary(
    "quantized_decomposed",
    probe="fake_quant_per_channel",
    provider="torch.ao.quantization.fx._decomposed",
)
