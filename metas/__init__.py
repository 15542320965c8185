"""What an op returns, without data. Importing this package registers every meta with torch."""

from metas import registry
from metas.compat import versions
from metas.ops import (
    aten,
    fbgemm,
    quantized_decomposed,
    torch_attn,
    torch_nn,
    torchvision,
    transformers,
)
from metas.registry import Status, install, register, status, uninstall

__all__ = ["Status", "install", "register", "status", "uninstall"]

registry.libraries += [
    package.LIBRARY
    for package in (
        aten,
        fbgemm,
        quantized_decomposed,
        torch_attn,
        torch_nn,
        torchvision,
        transformers,
    )
]
if versions.IS_2_11:
    from metas.compat import torch_2_11  # noqa: F401
install()
