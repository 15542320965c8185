"""From lowered methods to one IREE module."""

import functools
import io
import platform
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import iree.compiler
import torch
from iree.turbine import aot

from decomps.ir import GraphEditor
from decomps.runtimes import Method, digest_of
from decomps.runtimes.iree import passes

_FLAGS = (
    # Or the file would hold a dequantised or transposed copy of each weight.
    "--iree-opt-const-eval=false",
    # These name the source files on this machine.
    "--iree-vm-bytecode-module-strip-source-map",
    "--iree-llvmcpu-debug-symbols=false",
)


def _target_flags(options: Mapping[str, Any]) -> tuple[str, ...]:
    """With no triple and no CPU, the code is for this machine's CPU."""
    own = options["flags"].split() if isinstance(options["flags"], str) else options["flags"]
    flags = [f"--iree-hal-target-device={options['device']}"]
    if options["device"] == "local":
        is_host = not (options["triple"] or options["cpu_features"])
        cpu = options["cpu"] or ("host" if is_host else "generic")
        named = {"triple": options["triple"], "cpu": cpu, "cpu-features": options["cpu_features"]}
        flags += ["--iree-hal-local-target-device-backends=llvm-cpu"]
        flags += [f"--iree-llvmcpu-target-{key}={value}" for key, value in named.items() if value]
    return *flags, *own


@functools.cache
def _described_target(flags: tuple[str, ...]) -> str:
    empty = "func.func @main() { return }"
    try:
        return iree.compiler.compile_str(
            empty, extra_args=[*flags, "--compile-to=preprocessing"]
        ).decode()
    except iree.compiler.CompilerToolError as error:
        cause = str(error).partition("Diagnostics:")[2].strip().partition("Invoked with")[0]
        raise ValueError(f"IREE does not take {' '.join(flags)}: {cause[:400]}") from None


def needs(options: Mapping[str, Any]) -> dict[str, Any]:
    """The compiler itself tells which features of a CPU its code may use."""
    target = _described_target(_target_flags(options))
    if options["device"] != "local":
        return {"driver": options["device"]}
    triple, features = (re.search(f'{key} = "(.*?)"', target) for key in ("triple", "cpu_features"))
    return {
        "architecture": triple[1].partition("-")[0] if triple else platform.machine(),
        "cpu_features": re.findall(r"\+([^,]+)", features[1] if features else ""),
    }


def _importable(method: Method, weights: dict[str, torch.Tensor]) -> Any:
    """Turbine stores a weight once if the programs hold the same object, which `weights` has."""
    # Saving and loading a program undoes the first pass, and makes work for the second.
    passes.add_tensor_meta(editor := GraphEditor(method.program))
    passes.drop_proven_assertions(editor)
    written = {spec.target for spec in editor.signature.output_specs}
    for home in (editor.state_dict, editor.constants):
        for name in home.keys() - written:
            if isinstance(tensor := home[name], torch.Tensor):
                home[name] = weights.setdefault(type(tensor).__name__ + digest_of(tensor), tensor)
    return editor.finish()


def write(methods: Mapping[str, Method], file: Path, options: Mapping[str, Any]) -> None:
    """Updates stay outputs: the compiler may overwrite an input before it has been read."""
    programs, weights = aot.FxPrograms(), dict[str, torch.Tensor]()
    for name, method in methods.items():
        # The prefix keeps clear of the names that turbine's modules have.
        programs.programs["main" if len(methods) == 1 else f"run_{name}"] = _importable(
            method, weights
        )
    aot.export(programs).mlir_module.write_bytecode(code := io.BytesIO())
    flags = [*_FLAGS, *_target_flags(options)]
    flags += ["--mlir-disable-threading"] * (torch.get_num_threads() == 1)
    iree.compiler.compile_str(
        code.getvalue(), input_type="torch", extra_args=flags, output_file=str(file)
    )
