"""Finding a target by its name, or by its file."""

import functools
import importlib
import os
from pathlib import Path

from decomps.core import registry
from decomps.core.target import Target
from metas import schemas

RUNTIMES = ("onnxruntime", "executorch", "iree")
NAMES = (*RUNTIMES, "minimal")
TargetLike = Target | str | os.PathLike[str]


@functools.cache
def _built_in(name: str) -> Target:
    if name not in NAMES:
        hint = schemas.suggestion(str(name).lower(), NAMES)
        raise ValueError(f"unknown target {name!r}{hint} The targets are {', '.join(NAMES)}.")
    return importlib.import_module(
        "decomps.lowering.minimal" if name == "minimal" else f"decomps.runtimes.{name}.runtime"
    ).TARGET


def find_target(target: TargetLike) -> Target:
    """A built-in target by its name, or the one that a `.json` file describes."""
    if isinstance(target, Target):
        return target
    if not isinstance(target, str | os.PathLike):
        raise TypeError(f"target must be a name, a file or a Target, got {type(target).__name__}")
    path = Path(target)
    if target in NAMES or (isinstance(target, str) and not (path.suffix or path.is_file())):
        return _built_in(str(target))
    from decomps.lowering import target_files  # looks up the minimal ops, which takes a moment

    registry.entries()  # the file may name ops of other libraries
    try:
        return Target(**target_files.read(path))
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error
