"""Decompositions that lower PyTorch training steps to Core ATen, with eager's results."""

import importlib
from typing import TYPE_CHECKING, Any

from decomps.core.diagnostics import Declined, LeftoverWarning, LoweringError, TargetWarning
from decomps.core.registry import register
from decomps.core.target import Target
from decomps.lowering.tables import install, table, uninstall
from decomps.lowering.targets import find_target

if TYPE_CHECKING:
    from decomps import ir, rewrite, runtimes, testing
    from decomps.bundle.methods import BundleError
    from decomps.checking.loading import load
    from decomps.checking.model import check
    from decomps.checking.report import InputError, Report
    from decomps.lowering.pipelines import lower, pipeline
    from decomps.passes.pipeline import Pass, Pipeline
    from decomps.saving import VerificationError, save
    from decomps.training.errors import TrainingError
    from decomps.training.step import TrainingStep, training_step

__version__ = "0.2.0"
__all__ = [
    "BundleError",
    "Declined",
    "InputError",
    "LeftoverWarning",
    "LoweringError",
    "Pass",
    "Pipeline",
    "Report",
    "Target",
    "TargetWarning",
    "TrainingError",
    "TrainingStep",
    "VerificationError",
    "check",
    "find_target",
    "install",
    "ir",
    "load",
    "lower",
    "pipeline",
    "register",
    "rewrite",
    "runtimes",
    "save",
    "table",
    "testing",
    "training_step",
    "uninstall",
]

# These import much of torch's compiler, which takes seconds.
_LAZY = {
    "BundleError": "decomps.bundle.methods",
    "InputError": "decomps.checking.report",
    "Pass": "decomps.passes.pipeline",
    "Pipeline": "decomps.passes.pipeline",
    "Report": "decomps.checking.report",
    "TrainingError": "decomps.training.errors",
    "TrainingStep": "decomps.training.step",
    "VerificationError": "decomps.saving",
    "check": "decomps.checking.model",
    "load": "decomps.checking.loading",
    "lower": "decomps.lowering.pipelines",
    "pipeline": "decomps.lowering.pipelines",
    "save": "decomps.saving",
    "training_step": "decomps.training.step",
}


def __getattr__(name: str) -> Any:
    if name in ("ir", "rewrite", "runtimes", "testing"):
        return importlib.import_module(f"decomps.{name}")
    if name in _LAZY:
        return getattr(importlib.import_module(_LAZY[name]), name)
    raise AttributeError(f"module 'decomps' has no attribute {name!r}")
