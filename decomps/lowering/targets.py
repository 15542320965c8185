"""Finding a target by its name, or by its file."""

import functools
import importlib
import os
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from decomps.core import registry
from decomps.core.target import Target
from metas import schemas

ENTRY_POINT_GROUP = "decomps.runtimes"
MINIMAL = "minimal"
TargetLike = Target | str | os.PathLike[str]


def _entry_points() -> list[EntryPoint]:
    """A clone that was never installed has none, so its own runtimes are found by their folders."""
    installed = entry_points(group=ENTRY_POINT_GROUP)
    own = {file.parent.name for file in Path(__file__).parents[1].glob("runtimes/*/ops.json")}
    return [
        *installed,
        *(
            EntryPoint(name, f"decomps.runtimes.{name}.runtime:RUNTIME", ENTRY_POINT_GROUP)
            for name in own - installed.names
        ),
    ]


def runtime_names() -> list[str]:
    return sorted({each.name for each in _entry_points()})


@functools.cache
def _named(name: str) -> Target:
    if name == MINIMAL:
        return importlib.import_module("decomps.lowering.minimal").TARGET
    found = {each.value: each for each in _entry_points() if each.name == name}
    if not (sources := sorted(found)):
        names = [*runtime_names(), MINIMAL]
        hint = schemas.suggestion(name.lower(), names)
        raise ValueError(f"unknown target {name!r}{hint} The targets are {', '.join(names)}.")
    if len(sources) > 1:
        raise ValueError(f"two packages have a runtime named {name}: {' and '.join(sources)}")
    try:
        target = found[sources[0]].load()
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"cannot load the runtime {name} from {sources[0]}: {cause}") from error
    if not isinstance(target, Target) or target.name != name:
        raise ValueError(f"{sources[0]} must be a runtime named {name}, but is {target!r}")
    return target


def find_target(target: TargetLike) -> Target:
    """The target of an installed runtime's name or of "minimal", or that a `.json` file holds."""
    if isinstance(target, Target):
        return target
    if not isinstance(target, str | os.PathLike):
        raise TypeError(f"target must be a name, a file or a Target, got {type(target).__name__}")
    path = Path(target)
    if isinstance(target, str) and (
        not (path.suffix or path.is_file()) or target in (*runtime_names(), MINIMAL)
    ):
        return _named(target)
    from decomps.lowering import target_files  # looks up the minimal ops, which takes a moment

    registry.entries()  # the file may name ops of other libraries
    try:
        return Target(**target_files.target_arguments(path))
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error
