"""A bundle's folder: the runtime's files, the state, a description of each method, the loader."""

import hashlib
import json
import runpy
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from decomps.bundle import description
from decomps.bundle.methods import Method
from decomps.core.arrays import cast_like
from decomps.core.tensors import as_pairs
from decomps.runtimes.protocol import Runtime, convert

STATE_FILE, INDEX, LOADER = "state.safetensors", "bundle.json", "loader.py"


def state_for(methods: Iterable[Method], state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies of the entries that the lowered methods take, in the dtypes that they declare."""
    return {
        port.name: cast_like(state[port.name].cpu(), declared).clone(
            memory_format=torch.contiguous_format
        )
        for method in methods
        for port, declared in zip(method.inputs, method.input_values(), strict=True)
        if port.role == "state"
    }


def _sha256(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _write_json(file: Path, content: Mapping[str, Any]) -> None:
    """An option may be an object, such as a partitioner."""
    content = {"version": description.VERSION, **content}
    text = json.dumps(content, indent=1, default=lambda value: type(value).__name__)
    file.write_text(text + "\n", "utf-8")


def write_bundle(
    runtime: Runtime,
    methods: Mapping[str, Method],
    state: Mapping[str, Tensor],
    folder: Path,
    notes: Sequence[str] = (),
    model: str = "",
) -> None:
    """The methods must be lowered for `runtime`, and `folder` empty. `model` is a fingerprint."""
    from safetensors.torch import save_file

    described = convert(runtime, methods, folder)
    files: dict[str, Any] = {f.name: {"bytes": f.stat().st_size} for f in sorted(folder.iterdir())}
    parts = Path(description.__file__).with_name(LOADER), runtime.loader
    (folder / LOADER).write_text("\n\n".join(part.read_text("utf-8") for part in parts), "utf-8")
    for file in runtime.extra_files:
        shutil.copyfile(file, folder / file.name)
    stored = {name: as_pairs(t) for name, t in state_for(methods.values(), state).items()}
    save_file(stored, folder / STATE_FILE, {"version": str(description.VERSION), "model": model})
    shutil.copymode(folder / LOADER, folder / STATE_FILE)  # it is written for the owner alone
    files[STATE_FILE] = {"sha256": _sha256(folder / STATE_FILE)}
    others = LOADER, *(f.name for f in runtime.extra_files), INDEX, *(f"{n}.json" for n in methods)
    head = {
        "target": runtime.name,
        "converted_with": runtime.versions() | {"torch": str(torch.__version__)},
        "options": runtime.options,
        "needs": runtime.needs(),
        "model": model,
        "state": STATE_FILE,
        "files": files | {name: {} for name in others},
    }
    for name, own in described.items():
        tail = {"notes": list(map(description.without_folders, notes))}
        _write_json(folder / f"{name}.json", head | own | tail)
    _write_json(folder / INDEX, {"methods": list(methods)})


def load_bundle(folder: Path, threads: int | None = None) -> Any:
    """Through the folder's own loader."""
    return runpy.run_path(str(folder / LOADER))["load"](folder, threads or torch.get_num_threads())


def shipped_files(folder: Path) -> dict[str, Any]:
    """What the descriptions in `folder` say of the files that an earlier save wrote there."""
    try:
        index = folder / INDEX
        name = json.loads(index.read_bytes())["methods"][0] if index.exists() else "step"
        about = json.loads((folder / f"{name}.json").read_bytes())
        named = about.get("files") or {about["program"]: {}, about["state"]: {}, "step.json": {}}
        return {file: entry for file, entry in named.items() if Path(file).name == file}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def require_replaceable(folder: Path, names: Iterable[str] = ()) -> None:
    """Raise FileExistsError if writing a bundle with these files would destroy the user's work."""
    shipped, state = shipped_files(folder), folder / STATE_FILE
    advice = "Move it away, or pass overwrite=True (--overwrite)"
    if state.is_file() and _sha256(state) != shipped.get(STATE_FILE, {}).get("sha256"):
        cause = "is not the state that was shipped there, and may have been trained"
        raise FileExistsError(f"{state} {cause}. {advice}.")
    for name in names:
        if name not in shipped and (folder / name).is_file():
            raise FileExistsError(f"{folder / name} belongs to no bundle. {advice}.")
