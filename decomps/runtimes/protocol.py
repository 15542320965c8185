"""A runtime: a target that can convert methods to files, and load them."""

import abc
import copy
import importlib.metadata
import runpy
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.export import ExportedProgram

from decomps.blocks.bits import ALL_FLOAT8S
from decomps.bundle.description import Description, describe
from decomps.bundle.methods import Method, Port
from decomps.core.arrays import Array, to_array, to_tensor
from decomps.core.target import Runner, Target
from decomps.lowering import target_files
from metas import schemas

LoadedMethod = Callable[..., Sequence[Array]]
"""From the inputs that are not state to the outputs that are not updates."""

# Arithmetic on sizes, and hints about their ranges. No probe can run these alone.
_ON_SIZES = """sym_size.int sym_numel.default _local_scalar_dense.default _assert_scalar.default
    sym_constrain_range.default sym_constrain_range_for_size.default"""


class MissingRuntime(ImportError):
    pass


class Runtime(Target, abc.ABC):
    """Subclass this, and name an instance in the entry point group `decomps.runtimes`.

    `ops_file` holds the ops that `decomps probe` has measured, once it has run. `extra_ops` adds
    ops without a measurement, as `Target` takes them. `conditions` restricts measured ops: each
    by a function of its arguments, or by the traits of the calls that do not run. The other
    arguments are those of `Target`.
    """

    suffix: ClassVar[str]
    """That of its files, with the dot."""
    loader: ClassVar[Path]
    """A Python file that defines `load_methods`. It becomes part of each bundle's loader.py."""
    extra_files: ClassVar[Sequence[Path]] = ()
    """Further files for each bundle, such as a loader in another language."""
    default_options: ClassVar[Mapping[str, Any]] = MappingProxyType({})
    """The options of its converter. `self.options` has them with the user's values."""
    packages: ClassVar[Sequence[str]] = ()
    """The distributions that converting and running need. Reports and files name their versions."""
    install_hint: ClassVar[str | None] = None
    """What to give `pip install` if one of them is missing; by default its name."""
    returns_updates: ClassVar[bool] = True
    """False if its files write the updates into their inputs, and have no outputs for them."""
    cpu_only = True
    prefers_matmul = True

    def __init__(
        self,
        name: str,
        ops_file: Path,
        *,
        extra_ops: Mapping[Any, Any] | None = None,
        conditions: Mapping[str, Callable[..., bool] | Sequence[str]] | None = None,
        **options: Any,
    ) -> None:
        self.ops_file, self.options = ops_file, dict(self.default_options)
        measured = target_files.read(ops_file) if ops_file.exists() else {}
        self.measured_with: dict[str, str] = measured.get("measured_with", {})
        ops = {op: calls for op, calls in measured.get("ops", {}).items() if _exists(op)}
        for op, condition in (conditions or {}).items():
            if op in ops and callable(condition):
                ops[op] |= {"if": condition}
            elif op in ops:
                listed: Any = [condition] if isinstance(condition, str) else condition
                ops[op] |= {"except": [*ops[op].get("except", ()), *listed]}
        ops = dict.fromkeys(_ON_SIZES.split()) | ops | dict(extra_ops or {})
        super().__init__(ops, name=name, **options)
        if options.get("dtypes") is None:
            self.dtypes = self.dtypes.difference(ALL_FLOAT8S)

    @abc.abstractmethod
    def convert(self, methods: Mapping[str, Method], folder: Path) -> dict[str, str]:
        """Write the lowered methods into `folder`, and return the name of the file for each.

        The file of a lone method is its name with `suffix`. Other files may lie beside it.
        """

    def with_options(self, options: Mapping[str, Any]) -> "Runtime":
        """A copy whose converter has these `options`. A bad one raises ValueError."""
        if unknown := [str(name) for name in options if name not in self.default_options]:
            known = ", ".join(self.default_options) or "none"
            raise ValueError(f"{self.name} has no option {unknown[0]}. Its options are: {known}")
        changed = copy.copy(self)
        changed.options = {**self.options, **options}
        changed.needs()
        return changed

    def needs(self) -> dict[str, Any]:
        """What a machine must have to run files made with `self.options`. The loader gets this."""
        return {}

    def runs_here(self) -> bool:
        """If not, the files are verified as those that the default options give."""
        return True

    def without_delegates(self) -> "Runtime":
        """What `decomps probe` measures. A delegate for some calls could hide a missing kernel."""
        return self

    def versions(self) -> dict[str, str]:
        """Those of the installed `packages`. This raises ImportError if one is missing."""
        try:
            return {package: importlib.metadata.version(package) for package in self.packages}
        except importlib.metadata.PackageNotFoundError as error:
            text = f"{error.name} is not installed: pip install '{self.install_hint or error.name}'"
            raise MissingRuntime(text) from None

    def is_installed(self) -> bool:
        try:
            self.versions()
        except MissingRuntime:
            return False
        return True

    def require_installed(self) -> None:
        self.versions()

    def caveats(self) -> list[str]:
        return [
            f"The ops were measured with {package} {self.measured_with[package]}, not {version}."
            for package, version in self.versions().items()
            if version != self.measured_with.get(package, version)
        ]

    def run(self, program: ExportedProgram) -> Runner:  # type: ignore[override]
        """The program, converted and loaded, as a function of flat tensors."""
        folder = Path(tempfile.mkdtemp())
        try:
            run = run_from_file(self, folder / f"model{self.suffix}", program)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        weakref.finalize(run, shutil.rmtree, folder, ignore_errors=True)
        return run


def convert(
    runtime: Runtime, methods: Mapping[str, Method], folder: Path
) -> dict[str, Description]:
    """Write the methods' files, and describe each method."""
    runtime.require_installed()
    files = runtime.convert(methods, folder)
    return {
        name: describe(method, files[name], runtime.returns_updates)
        for name, method in methods.items()
    }


def on_tensors(method: LoadedMethod, description: Description) -> Runner:
    ports = [port for port in description["outputs"] if port["role"] != "update"]

    def run(*inputs: Tensor) -> list[Tensor]:
        outputs = [to_tensor(each) for each in method(*map(to_array, inputs))]
        if len(outputs) != len(ports):
            raise RuntimeError(f"it gives {len(outputs)} outputs, not {len(ports)}")
        pairs = zip(outputs, ports, strict=True)
        return [torch.view_as_complex(t) if port.get("complex") else t for t, port in pairs]

    return run


def run_from_file(
    runtime: Runtime,
    path: Path,
    program: ExportedProgram,
    ports: tuple[list[Port], list[Port]] | None = None,
) -> Runner:
    """Convert a program without state to `path`, and load it from there.

    `ports` names its inputs and outputs. No input is checked before the runtime gets it.
    """
    name, method = path.stem, Method.stateless(program)
    method = Method(method.program, *ports, self_contained=True) if ports else method
    description = convert(runtime, {name: method}, path.parent)[name]
    (path.parent / description["program"]).replace(path)  # the suffix may be in another case
    description["program"] = path.name
    load = runpy.run_path(str(runtime.loader))["load_methods"]
    loaded = load({name: description}, path.parent, {}, torch.get_num_threads())
    return on_tensors(loaded[name], description)


def _exists(name: str) -> bool:
    """An older torch may lack an op."""
    try:
        return bool(schemas.overloads(name))
    except ValueError:
        return False
