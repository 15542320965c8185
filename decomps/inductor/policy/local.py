"""The file that `decomps tune` writes. Machines that share a home each have their part of it."""

import dataclasses
import json
import math
import os
import platform
import typing
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from decomps.inductor.policy.row import Row

VERSION = 1
VARIABLE = "DECOMPS_POLICY"
Machines = dict[str, list[Row]]
_TYPES = {name: kind for name, kind in typing.get_type_hints(Row).items() if name != "is_local"}


class BadPolicyFile(ValueError):
    pass


def path() -> Path | None:
    """None where the variable is set to nothing."""
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    name = os.environ.get(VARIABLE, f"{cache}/decomps/policy.json")
    return Path(os.path.expanduser(name)) if name else None


def this_machine() -> str:
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    release = torch.__version__.partition("+")[0]
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}, torch {release}"


def _is_valid(name: str, value: Any) -> bool:
    kind = _TYPES[name]
    if name == "ops":
        return isinstance(value, list) and all(isinstance(op, str) for op in value)
    if kind in (str, bool):
        return type(value) is kind
    if value is None:
        return kind is not int
    return type(value) in (int, int if kind is int else float) and 0 < value < math.inf


def _row(fields: Any) -> Row:
    for name in _TYPES:
        if not isinstance(fields, dict) or name not in fields:
            raise BadPolicyFile(f"a row has no {name}")
        if not _is_valid(name, fields[name]):
            raise BadPolicyFile(f"a row's {name} cannot be {json.dumps(fields[name])}")
    values: dict[str, Any] = {name: fields[name] for name in _TYPES if name != "ops"}
    return Row(tuple(fields["ops"]), **values, is_local=True)


def read(file: Path) -> Machines:
    try:
        content = json.loads(file.read_bytes())
    except OSError as error:
        raise BadPolicyFile(f"it cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise BadPolicyFile(f"it is not JSON: {error}") from error
    fields = content if isinstance(content, dict) else {}
    if (version := fields.get("version", VERSION)) != VERSION:
        raise BadPolicyFile(f"its version is {version}, and this release reads {VERSION}")
    machines = fields.get("machines")
    if not isinstance(machines, dict) or not all(isinstance(v, list) for v in machines.values()):
        raise BadPolicyFile("it is not a file that `decomps tune` wrote")
    return {name: [_row(each) for each in rows] for name, rows in machines.items()}


def text(machines: Machines) -> str:
    def fields(row: Row) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(row).items() if name in _TYPES}

    listed = {name: [fields(row) for row in rows] for name, rows in machines.items()}
    return json.dumps({"version": VERSION, "machines": listed}, indent=1) + "\n"


def with_row(machines: Machines, row: Row) -> Machines:
    """`row` takes the place of this machine's earlier rows for the same calls."""
    others = [old for old in machines.get(this_machine(), []) if not row.stands_for(old)]
    return machines | {this_machine(): [*others, row]}


def rows() -> Sequence[Row]:
    """This machine's rows; or none, with a warning if a file was meant to have them."""
    file = path()
    if file is None or (VARIABLE not in os.environ and not os.path.exists(file)):
        return []
    try:
        machines = read(file)
        if this_machine() in machines:
            return machines[this_machine()]
        cause = f"it has rows for {' and '.join(machines) or 'nothing'}, not for {this_machine()}"
    except BadPolicyFile as error:
        cause = str(error)
    message = f"the decomps backend uses its default policy, and not {file}: {cause}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)
    return []
