"""The ops behind `varlen_attn`. They bring their own metas."""

from metas.libraries import OpLibrary

LIBRARY = OpLibrary("torch_attn", probe="_varlen_attn", provider="torch.nn.attention.varlen")
