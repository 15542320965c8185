"""What an op returns, without data. Importing this package registers every meta with torch."""

from metas import aten, fbgemm, registry, torchvision
from metas.registry import Status, install, register, status, uninstall

__all__ = ["Status", "install", "register", "status", "uninstall"]

registry.libraries += [aten.LIBRARY, fbgemm.LIBRARY, torchvision.LIBRARY]
install()
