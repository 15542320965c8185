"""From what users type to programs, models, tables and lists of ops."""

import codecs
import contextlib
import importlib
import json
import pkgutil
import re
import runpy
import sys
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch._ops import OpOverload
from torch.export import ExportedProgram

import decomps
from decomps.checking.text import first_line
from decomps.cli.console import Misuse
from decomps.core import registry
from decomps.core.target import Target
from decomps.lowering import tables
from decomps.lowering.targets import find_target
from decomps.runtimes.discovery import find_runtime
from decomps.runtimes.protocol import Runtime
from metas import schemas
from metas.registry import libraries


def _description(path: Path) -> str:
    """The JSON text of the program in a `.pt2` archive."""
    try:
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                raise Misuse(f"{path} is not a .pt2 file: torch.export.save writes a zip archive")
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise Misuse(f"{path} is damaged: the checksum of {damaged} is wrong")
            for name in archive.namelist():
                if re.search(r"models/[^/]+\.json$|serialized_exported_program\.json$", name):
                    return archive.read(name).decode(errors="replace")
    except OSError as error:
        raise Misuse(f"cannot read {path}: {error.strerror}") from error
    except zipfile.BadZipFile as error:
        raise Misuse(f"{path} is truncated or damaged: {error}") from error
    raise Misuse(f"{path} holds no exported program: write it with torch.export.save")


def program(path: Path) -> ExportedProgram:
    text = _description(path)
    if "torch.ops.fbgemm." in text:
        importlib.import_module("decomps.fbgemm")
    for library in libraries:
        if f"torch.ops.{library.namespace}." in text:
            library.load(is_asked_for=True)
    try:
        return decomps.load(path)
    except decomps.LoweringError as error:
        raise Misuse(f"cannot move {path} to the CPU: {error}") from error
    except Exception as error:
        cause = first_line(error)
    with contextlib.suppress(ValueError, AttributeError):
        saved_by = json.loads(text).get("torch_version")
        if saved_by and saved_by.partition("+")[0] != torch.__version__.partition("+")[0]:
            raise Misuse(
                f"{path} was saved by torch {saved_by}; torch {torch.__version__} cannot load it"
            )
    for name in sorted(set(re.findall(r'"target": ?"torch\.ops\.((?!higher_order)[\w.]+)"', text))):
        try:
            schemas.overloads(name)
        except ValueError:
            raise Misuse(f"{path} uses the op {name}, which is not defined here") from None
    raise Misuse(f"cannot load {path}: {cause}")


def example_inputs(loaded: ExportedProgram, path: Path) -> tuple[Any, Any]:
    if loaded.example_inputs is None:
        raise Misuse(f"{path} holds no example inputs to run it on")
    return loaded.example_inputs


def named_object(spec: str) -> Any:
    """`package.module:name`, or `file.py:name`. The working directory is searched too."""
    module, colon, name = spec.rpartition(":")
    if not colon:
        raise Misuse(f"{spec} is not of the form package.module:name")
    if "" not in sys.path:
        sys.path.insert(0, "")
    try:
        return (
            runpy.run_path(module)[name] if module.endswith(".py") else pkgutil.resolve_name(spec)
        )
    except Exception as error:
        raise Misuse(f"cannot import {spec}: {first_line(error)}") from error


def _called(spec: str, function: Any) -> Any:
    try:
        return function()
    except Exception as error:
        raise Misuse(f"calling {spec} failed: {first_line(error)}") from error


def _as_training_step(spec: str, made: Any) -> Any:
    if isinstance(made, tuple) and len(made) == 3 and isinstance(made[2], torch.optim.Optimizer):
        try:
            return decomps.training_step(*made)
        except Exception as error:
            raise Misuse(f"cannot trace {spec}: {first_line(error)}") from error
    return made if isinstance(made, decomps.TrainingStep) else None


def _is_file(spec: str) -> bool:
    return ":" not in spec or spec.endswith(".pt2") or Path(spec).exists()


def _as_methods(spec: str, made: Any) -> Any:
    from decomps.bundle.sharing import named_sources

    try:
        return named_sources(made)
    except (TypeError, ValueError) as error:
        raise Misuse(f"{spec}: {error}") from error


def methods(spec: str) -> Any:
    made = program(Path(spec)) if _is_file(spec) else _called(spec, named_object(spec))
    if not isinstance(
        made := _as_training_step(spec, made) or made,
        decomps.TrainingStep | ExportedProgram | Mapping,
    ):
        kinds = "a training step, an exported program, a dict of either"
        raise Misuse(f"{spec} must return {kinds}, or (model, inputs, optimizer)")
    return _as_methods(spec, made)


def model_and_inputs(spec: str) -> tuple[Any, Any, Any]:
    if _is_file(spec):
        loaded = program(Path(spec))
        return loaded, *example_inputs(loaded, Path(spec))
    made = _called(spec, named_object(spec))
    if (step := _as_training_step(spec, made)) is not None:
        return step, None, None
    if isinstance(made, Mapping):
        return _as_methods(spec, made), None, None
    if isinstance(made, ExportedProgram):
        return made, *example_inputs(made, Path(spec))
    if not (isinstance(made, tuple) and len(made) in (2, 3) and callable(made[0])):
        raise Misuse(f"{spec} must return (model, inputs) or (model, inputs, kwargs)")
    return made[0], made[1], made[2] if len(made) == 3 else None


def table(spec: str | None) -> Mapping[Any, Any]:
    if spec is None:
        return tables.table()
    found = named_object(spec)
    found = _called(spec, found) if callable(found) else found
    if not isinstance(found, Mapping):
        raise Misuse(f"{spec} must be a table of decompositions, got {type(found).__name__}")
    return found


def target(name: str | None, runs: bool) -> Target | None:
    """With `runs`, its runtime must be installed."""
    try:
        found = None if name is None else find_target(name)
        if runs and found is not None:
            found.require_installed()
    except (ValueError, ImportError) as error:
        raise Misuse(error) from error
    return found


def runtime(name: str) -> Runtime:
    try:
        return find_runtime(name)
    except (ValueError, ImportError) as error:
        raise Misuse(error) from error


def overloads(name: str, place: str = "") -> list[OpOverload]:
    for library in libraries:
        library.load(is_asked_for=library.namespace in name)
    registry.entries()
    if "fbgemm" in name:
        importlib.import_module("decomps.fbgemm")
    try:
        return schemas.overloads(name)
    except ValueError as error:
        raise Misuse(f"{place}{error}") from error


def _words(line: str) -> list[str]:
    """Quotes, brackets and bullets are passed over, so that a pasted list works."""
    content = re.split(r"#|//", line)[0]
    return [
        word for word in re.split(r"[\s,;\"'\[\](){}`]+", content) if word not in ("", "-", "*")
    ]


def op_options(values: Iterable[str]) -> list[str]:
    names = [name for value in values for line in value.splitlines() for name in _words(line)]
    for name in names:
        overloads(name)
    return names


def op_file(path: Path) -> list[OpOverload]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise Misuse(f"cannot read {path}: {error.strerror}") from error
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Names are ASCII, so only a comment can suffer from a wrong guess.
    lines = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace").splitlines()
    found = [
        op
        for number, line in enumerate(lines, 1)
        for name in _words(line)
        for op in overloads(name, f"{path}, line {number}: ")
    ]
    if not found:
        raise Misuse(f"{path} names no op")
    return found
