"""What the built-in runtimes share: measured ops, a converter, and a way to run its file."""

import abc
import importlib.metadata
import json
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.fx import Node

from decomps.blocks.bits import ALL_FLOAT8S
from decomps.core.target import Runner, Target
from decomps.ir.editor import GraphEditor
from decomps.ir.signatures import on_flat_tensors
from metas import schemas

_SIZES = """sym_size.int sym_numel.default _local_scalar_dense.default _assert_scalar.default
    sym_constrain_range.default sym_constrain_range_for_size.default"""


class MissingRuntime(ImportError):
    pass


class Wiring(NamedTuple):
    """The names of a flat program's inputs and outputs."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    updates: Mapping[int, int]
    """From the place of each of the first outputs to that of the input that it replaces."""


class Runtime(Target, abc.ABC):
    """Its ops stand in a JSON file of its name, which `python -m tools.runtimes.probe` writes."""

    suffix: ClassVar[str]
    packages: ClassVar[tuple[str, ...]]
    modules: ClassVar[tuple[str, ...]]
    """What converting and running import."""
    returns_updates: ClassVar[bool] = True
    """Whether `convert_in_place` leaves the updates among the outputs."""
    _prefers_products = True

    def __init__(self, name: str, also: Mapping[Any, Any], **options: Any) -> None:
        """`also` holds what no probe can tell: more ops, and conditions on measured ones."""
        self.file = Path(__file__).with_name(name) / "ops.json"
        measured = json.loads(self.file.read_bytes())
        self.measured_with: dict[str, str] = measured["measured_with"]
        ops = {n: s for n, s in measured["ops"].items() if _exists(n)}
        for op, accepts in (dict.fromkeys(_SIZES.split()) | dict(also)).items():
            if isinstance(accepts, Mapping):
                ops[op] = accepts
            elif accepts is None or op in ops:
                ops[op] = accepts and ops[op] | {"if": accepts}
        super().__init__(ops, name=name, run=self._run, **options)
        self.dtypes = self.dtypes.difference(ALL_FLOAT8S)

    def versions(self) -> dict[str, str]:
        """Of the installed packages. This raises if one is missing."""
        try:
            return {package: importlib.metadata.version(package) for package in self.packages}
        except importlib.metadata.PackageNotFoundError as error:
            text = f"{error.name} is not installed: pip install 'torch-decomps[{self.name}]'"
            raise MissingRuntime(text) from None

    def preload(self) -> None:
        """Spares each child process the imports, which take longer than a small conversion."""
        self.versions()
        for name in self.modules:
            importlib.import_module(name)

    def version_notes(self) -> list[str]:
        return [
            f"The ops were measured with {package} {self.measured_with[package]}, not {version}."
            for package, version in self.versions().items()
            if version != self.measured_with.get(package, version)
        ]

    def adapt(self, editor: GraphEditor) -> None:
        """The last pass: it keeps the program clear of the faults of the converter."""

    def unfused(self, editor: GraphEditor) -> Iterable[Node]:
        """The calls to lower after all: it runs them only in a pattern, or spoils the one here."""
        return ()

    def lists(self, op: OpOverload) -> bool | None:
        """Whether the installed runtime claims to have `op`, or None if it cannot tell."""
        return None

    def save(self, program: ExportedProgram, path: Path) -> None:
        """The file takes and gives the program's tensors, in a flat list."""
        self.versions()
        self.convert(on_flat_tensors(program), path)

    @abc.abstractmethod
    def convert(self, program: ExportedProgram, path: Path) -> None: ...

    @abc.abstractmethod
    def load(self, path: Path) -> Runner:
        """The function no longer needs the file."""

    @abc.abstractmethod
    def convert_in_place(self, program: ExportedProgram, wiring: Wiring, path: Path) -> None:
        """Write a file whose state the caller need not copy from one call to the next."""

    @abc.abstractmethod
    def load_in_place(self, path: Path, wiring: Wiring, state: Sequence[Tensor]) -> Runner:
        """The function takes the other inputs, updates `state`, and gives the other outputs."""

    def runner(self, path: Path, program: ExportedProgram) -> Runner:
        """As `load`, but it gives just the outputs of `program`, in their own dtypes."""
        run, flat = self.load(path), on_flat_tensors(program)
        results, count = flat.graph.output_node().args[0], len(flat.graph_signature.user_outputs)
        declared = [node.meta["val"] for node in results[len(results) - count :]]  # type: ignore[arg-type,index,union-attr]

        def as_declared(*inputs: Tensor) -> list[Tensor]:
            outputs = run(*inputs)  # updated inputs may come first
            return list(map(_as_declared, outputs[len(outputs) - count :], declared))

        return as_declared

    def _run(self, program: ExportedProgram) -> Runner:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"model{self.suffix}")
            self.save(program, path)
            return self.runner(path, program)


def has_fixed_parts(_self: Tensor, split_sizes: Sequence[Any], _dim: int) -> bool:
    """Given a dynamic one, IREE fails, and ExecuTorch fixes the size at that of the example."""
    return all(isinstance(size, int) for size in split_sizes)


def _as_declared(output: Tensor, declared: Any) -> Tensor:
    """ONNX has pairs for complex numbers, and IREE's bytes have no sign."""
    dtype = getattr(declared, "dtype", output.dtype)
    if dtype.is_complex and not output.is_complex():
        return torch.view_as_complex(output)
    return output.view(dtype) if {dtype, output.dtype} == {torch.int8, torch.uint8} else output


def _exists(name: str) -> bool:
    """An older torch may lack an op."""
    try:
        return bool(schemas.overloads(name))
    except ValueError:
        return False
