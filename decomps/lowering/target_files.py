"""A target as a JSON file."""

import json
from pathlib import Path
from typing import Any

from decomps.lowering import minimal
from metas import schemas

VERSION = 1
_OPTIONS = ("name", "ops", "dtypes", "loops", "complex", "checks", "plans_memory", "unroll")
_OTHER_KEYS = ("version", "extends", "measured_with")


def read(path: Path) -> dict[str, Any]:
    """The file's content, which has a known version and only known keys."""
    content = json.loads(path.read_bytes())
    if not isinstance(content, dict):
        raise ValueError('it must hold an object, such as {"version": 1, "ops": ["add", "mul"]}')
    if (version := content.get("version")) != VERSION:
        raise ValueError(f'"version" must be {VERSION} for this release, got {json.dumps(version)}')
    for key in content.keys() - {*_OPTIONS, *_OTHER_KEYS}:
        raise ValueError(f"unknown key {key!r}{schemas.suggestion(key, (*_OPTIONS, *_OTHER_KEYS))}")
    return content


def target_arguments(path: Path) -> dict[str, Any]:
    content = read(path)
    options = {key: content[key] for key in _OPTIONS if key in content}
    options["name"] = options.get("name") or path.stem
    if "extends" in content:
        # A runtime's ops are not safe without its passes, which a file cannot hold.
        if content["extends"] != "minimal":
            raise ValueError(f'"extends" must be "minimal", got {json.dumps(content["extends"])}')
        base, own = minimal.TARGET, options.get("ops", ())
        own = own if isinstance(own, dict) else dict.fromkeys(schemas.each(own))
        inherited = {key: getattr(base, key) for key in _OPTIONS}
        options = inherited | options | {"ops": {**base.ops, **own}}
    if not options.get("ops"):
        raise ValueError('"ops" must name the ops that the backend runs')
    return options
