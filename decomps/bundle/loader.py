"""Runs the methods in this folder. It needs only their runtime, numpy and safetensors.

from loader import load

model = load(folder)
outputs = model.forward(x)
"""

import importlib
import json
import os
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

FORMAT_VERSION = 1
load_methods: Any = None  # The runtime's part of this file, further down, defines it.
_SAFETENSORS_DTYPES = {
    **{"BOOL": "bool", "BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def dtype_named(name: str) -> Any:
    """NumPy has bfloat16 and float8 only through the package ml_dtypes."""
    return np.dtype(getattr(np, name if name != "bool" else "bool_", None) or _small_float(name))


def _small_float(name: str) -> Any:
    return getattr(importlib.import_module("ml_dtypes"), name)


def _require_version(path: Path, version: Any) -> None:
    if str(version) != str(FORMAT_VERSION):
        reads = f"this loader reads version {FORMAT_VERSION}: use the one that came with it"
        raise ValueError(f"{path} has format version {version}, but {reads}")


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        version = content["version"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from error
    _require_version(path, version)
    return content


def _require_whole(folder: Path, files: Mapping[str, Any]) -> None:
    for name, about in files.items():
        if "bytes" in about and (size := (folder / name).stat().st_size) != about["bytes"]:
            sizes = f"it has {size} bytes, not {about['bytes']}"
            raise ValueError(f"{folder / name} is truncated or from another save: {sizes}")


def _as_array(value: Any, port: Mapping[str, Any]) -> Any:
    """In the form that the runtime takes. Only numbers and lists are cast to the port's dtype."""
    name, dtype = port.get("user_name", port["name"]), dtype_named(port["dtype"])
    array = np.asarray(value)
    if port.get("complex") and array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], -1)
    if not hasattr(value, "dtype") and array.dtype.kind in "biuf":
        cast = array.astype(dtype)
        array = cast if dtype.kind not in "biu" or np.array_equal(cast, array) else array
    if array.dtype != dtype:
        raise ValueError(f"{name} must be {dtype}, got {array.dtype}")
    shape = port["shape"]
    pairs = zip(array.shape, shape, strict=False)
    if array.ndim != len(shape) or any(isinstance(n, int) and size != n for size, n in pairs):
        raise ValueError(f"{name} must have the shape {shape}, got {list(array.shape)}")
    return np.asarray(array, order="C")


def _require_sizes(arrays: list[Any], ports: list[Any], bounds: Mapping[str, Any]) -> None:
    """A dynamic size is a name, or is derived from one, as `2*s1 + 1`."""
    found: dict[str, int] = {}
    for array, port in zip(arrays, ports, strict=True):
        for dim, (size, text) in enumerate(zip(array.shape, port["shape"], strict=True)):
            if isinstance(text, int):
                continue
            subject = f"size {dim} of {port.get('user_name', port['name'])} must be"
            least, most = (bounds.get(text, {}).get(key) for key in ("min", "max"))
            if least is not None and least > 2 and size < least:  # export allows 0 and 1
                raise ValueError(f"{subject} at least {least}, got {size}")
            if most is not None and size > most:
                raise ValueError(f"{subject} at most {most}, got {size}")
            symbol, factor, offset = bounds.get(text, {}).get("linear", (text, 1, 0))
            expected = found.setdefault(symbol, (size - offset) // factor) * factor + offset
            if size != expected:
                raise ValueError(f"{subject} {expected}, to fit the other sizes, got {size}")


class _Method:
    """Takes its inputs by place or by name, and gives a dict of arrays, in order."""

    def __init__(
        self, name: str, about: Mapping[str, Any], run: Callable[..., Any], state: "_State"
    ) -> None:
        self._name, self._about, self._run, self._state = name, about, run, state
        self._updated = [port["name"] for port in about["inputs"] if port.get("updated")]
        self._inputs = [port for port in about["inputs"] if port["role"] != "state"]
        self._outputs = [port for port in about["outputs"] if port["role"] != "update"]
        self._names = [port.get("user_name", port["name"]) for port in self._inputs]

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(self._names)})"

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if len(args) > len(self._names) or kwargs.keys() != set(self._names[len(args) :]):
            raise TypeError(f"{self} got {len(args)} inputs by place, and {list(kwargs)} by name")
        given = dict(zip(self._names, args, strict=False)) | kwargs
        arrays = list(map(_as_array, map(given.get, self._names), self._inputs))
        _require_sizes(arrays, self._inputs, self._about["sizes"])
        with self._state.lock:
            try:
                results = self._run(*map(self._apart_from_state, arrays))
            except Exception as error:
                raise ValueError(f"{self._name} failed: {self._cause(error)}") from error
        outputs = {}
        for port, array in zip(self._outputs, results, strict=True):
            if port.get("complex"):
                array = array.view(np.result_type(array, np.complex64))[..., 0]
            if port["role"] != "mutation":
                outputs[port.get("user_name", port["name"])] = array
            elif (own := np.asarray(given[port["of"]])).flags.writeable:
                own[...] = (
                    array if own.ndim == array.ndim else np.stack([array.real, array.imag], -1)
                )
        return outputs

    def _apart_from_state(self, array: Any) -> Any:
        overlaps = any(np.may_share_memory(array, self._state[name]) for name in self._updated)
        return array.copy() if overlaps else array

    def _cause(self, error: Exception) -> str:
        checks = self._about.get("checks", {})
        if text := checks.get(str(getattr(error, "failed_check", None))):
            return str(text)
        listed = "; ".join(list(checks.values())[:8]) + "; ..." * (len(checks) > 8)
        return f"{error}" + (f" Its run-time checks are: {listed}" if checks else "")


class _State(Mapping[str, Any]):
    """The arrays that the methods read and update. Assigning to an entry writes into its array."""

    def __init__(self, arrays: dict[str, Any], ports: Mapping[str, Any]) -> None:
        self._arrays, self._ports, self.lock = arrays, ports, threading.RLock()

    def __getitem__(self, name: str) -> Any:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def update(self, values: Mapping[str, Any]) -> None:
        """All of the entries are written, or none."""
        new = {name: self._checked(name, value) for name, value in values.items()}
        with self.lock:
            for name, array in new.items():
                self._arrays[name][...] = array

    def _checked(self, name: str, value: Any) -> Any:
        if name not in self._ports:
            raise KeyError(f"the state has no entry {name}")
        is_number = isinstance(value, np.number)  # as a schedule computes it
        return _as_array(value.item() if is_number else value, self._ports[name])


def _read_state(path: Path, ports: Mapping[str, Any], model: str | None) -> dict[str, Any]:
    """A file may hold a wider or narrower float than the runtime takes, or lack what is fixed."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            about, names = file.metadata() or {}, file.keys()
            _require_version(path, about.get("version", FORMAT_VERSION))
            if model and about.get("model", model) != model:
                raise ValueError(f"{path} is a checkpoint of another model")
            kinds = {
                name: _SAFETENSORS_DTYPES.get(file.get_slice(name).get_dtype()) for name in names
            }
            for kind in filter(None, kinds.values()):
                dtype_named(kind)  # safetensors finds a dtype only once NumPy knows it
            arrays = {name: file.get_tensor(name) for name in names}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from error
    lacking = [name for name, port in ports.items() if port.get("updated") and name not in arrays]
    try:
        if odd := lacking or sorted(arrays.keys() - ports.keys()):
            raise ValueError(f"it {'lacks' if lacking else 'has'} {', '.join(odd[:5])}")
        return {name: _as_array(_cast(a, ports[name]), ports[name]) for name, a in arrays.items()}
    except ValueError as error:
        raise ValueError(f"{path} is a checkpoint of another model: {error}") from None


def _cast(array: Any, port: Mapping[str, Any]) -> Any:
    are_floats = "float" in array.dtype.name and "float" in port["dtype"]
    return array.astype(dtype_named(port["dtype"]), copy=False) if are_floats else array


class Model:
    """Has an attribute for each method."""

    def __init__(self, folder: Path, threads: int | None, checkpoint: Path | None) -> None:
        index = folder / "bundle.json"
        is_one_step = not index.exists() and (folder / "step.json").exists()
        self.methods: list[str] = ["step"] if is_one_step else _read_json(index)["methods"]
        methods = {name: _read_json(folder / f"{name}.json") for name in self.methods}
        first = methods[self.methods[0]]
        _require_whole(folder, first.get("files", {}))
        self._shipped, self._model = folder / first["state"], first.get("model")
        ports = [p for about in methods.values() for p in about["inputs"] if p["role"] == "state"]
        self._ports = {p["name"]: p for p in sorted(ports, key=lambda p: "updated" in p)}
        arrays = _read_state(checkpoint or self._shipped, self._ports, self._model)
        if checkpoint and arrays.keys() != self._ports.keys():
            arrays = _read_state(self._shipped, self._ports, self._model) | arrays
        self.state = _State(arrays, self._ports)
        for name, run in load_methods(methods, folder, arrays, threads).items():
            setattr(self, name, _Method(name, methods[name], run, self.state))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state as a checkpoint. An old file is replaced whole, or not at all."""
        target = Path(path).resolve()
        scratch = target.with_name(f".{uuid.uuid4().hex}.tmp")
        about = {"version": str(FORMAT_VERSION)} | ({"model": self._model} if self._model else {})
        try:
            scratch.touch()
            mode = (target if target.exists() else scratch).stat().st_mode
            with self.state.lock:
                safetensors.numpy.save_file(dict(self.state), scratch, about)
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.chmod(mode)
            scratch.replace(target)
        except (OSError, safetensors.SafetensorError) as error:
            raise OSError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from error
        finally:
            scratch.unlink(missing_ok=True)

    def reset(self) -> None:
        """Go back to the state in the folder's state.safetensors."""
        self.state.update(_read_state(self._shipped, self._ports, self._model))


def load(
    folder: str | os.PathLike[str],
    threads: int | None = None,
    state: str | os.PathLike[str] | None = None,
) -> Any:
    """`threads` is by default the runtime's own choice. `state` is a checkpoint to go on from."""
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise ValueError(f"threads must be a positive integer, got {threads!r}")
    return Model(Path(folder).resolve(), threads, None if state is None else Path(state))
