"""Metas and derivatives for FBGEMM."""

from metas.compat.versions import RELEASE
from metas.libraries import OpLibrary

LIBRARY = OpLibrary(
    "fbgemm",
    probe="jagged_to_padded_dense",
    provider="fbgemm_gpu",
    advice=f"Torch 2.{RELEASE[1]} needs fbgemm-gpu or fbgemm-gpu-cpu 1.{RELEASE[1] - 5}.",
)
