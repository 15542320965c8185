"""How a library of ops plugs in: ATen, FBGEMM, and any other.

A library named `x` has its metas in `metas.ops.x` and its entries in `decomps.ops.x`. Every
module below those is a family, and is imported once the library's ops are defined.
"""

import dataclasses
import functools
import importlib
import importlib.util
import logging
import pkgutil
import sys
import warnings

import torch


@dataclasses.dataclass(frozen=True)
class OpLibrary:
    namespace: str
    probe: str
    """An op whose presence shows that the library is defined."""
    provider: str | None = None
    """The optional module whose import defines the ops."""
    advice: str = ""
    """What to tell a user whose provider does not load."""
    waits_for_provider: bool = False
    """Whether the library is left out until the user imports the provider."""

    def is_defined(self) -> bool:
        if self.waits_for_provider and sys.modules.get(str(self.provider)) is None:
            return False
        return hasattr(getattr(torch.ops, self.namespace), self.probe)

    def is_installed(self) -> bool:
        if self.provider is None or self.provider in sys.modules:
            return self.provider is None or sys.modules[self.provider] is not None
        return importlib.util.find_spec(self.provider) is not None

    def load(self, is_asked_for: bool = False) -> bool:
        """Import the provider, if it is installed, and tell whether the ops can be used."""
        if self.waits_for_provider and not is_asked_for:
            return self.is_defined()
        return self._provider_loads if self.provider and self.is_installed() else self.is_defined()

    @functools.cached_property
    def _provider_loads(self) -> bool:
        level = logging.root.manager.disable
        logging.disable(logging.ERROR)  # a provider may log the same failure at length
        try:
            importlib.import_module(str(self.provider))
            cause = None if self.is_defined() else f"it does not define {self.probe}"
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
        finally:
            logging.disable(level)
        if cause:
            text = f"{self.provider} is installed but does not load ({cause}), so its ops are left"
            warnings.warn(f"{text} out. {self.advice}", RuntimeWarning, stacklevel=2)
        return cause is None

    def import_families(self, root: str) -> None:
        package = importlib.import_module(f"{root}.{self.namespace}")
        for family in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(family.name)
