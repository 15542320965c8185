"""What this package registers, and how that is installed in torch and uninstalled."""

import dataclasses
import functools
import threading
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, Literal, TypeVar

from torch._ops import OpOverload

from metas import autograd, checks, devices, schemas
from metas.compat import (
    dispatcher,
    encoder,
    importing,
    nested,
    packed,
    registration,
    sparse,
    versions,
)
from metas.compat.patching import Undo
from metas.libraries import OpLibrary
from metas.schemas import Ops

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
Kind = Literal[
    "meta",
    "fake rule",
    "jagged form",
    "derivative",
    "composite",
    "flops",
    "amendment",
    "decomposition",
    "patch",
]

NEWER_IN_TORCH = "written for releases of torch that had none"
_INSTALLERS: dict[Kind, Callable[..., Undo]] = {
    "meta": registration.set_meta,
    "fake rule": sparse.add_fake_rule,
    "jagged form": nested.set_jagged_attention,
    "amendment": registration.wrap_meta,
    "derivative": registration.set_derivative,
    "composite": registration.set_composite,
    "flops": registration.set_flop_formula,
}


class CompatibilityWarning(RuntimeWarning):
    """A built-in rule is incompatible with the installed torch. `metas.status()` lists it."""


@dataclasses.dataclass(frozen=True)
class Status:
    """One row of `metas.status()`."""

    op: str
    kind: Kind
    state: Literal["installed", "uninstalled", "skipped"]
    reason: str | None
    """Why the rule replaces torch's, or why it was skipped. None where torch has no such rule."""

    def __str__(self) -> str:
        return f"{self.op}: {self.kind} {self.state}" + (f" ({self.reason})" if self.reason else "")


@dataclasses.dataclass
class Record:
    op: OpOverload
    kind: Kind
    function: Function
    replaces: str | None
    when: Function | None = None
    any_device: Collection[str] | None = None
    """The arguments that may lie on another device than the rest. With None, all may."""
    undo: Undo | None = None

    def install(self) -> None:
        if self.undo is None:
            self.undo = _INSTALLERS[self.kind](self.op, self.function, *filter(None, [self.when]))

    def uninstall(self) -> None:
        if self.undo is not None:
            self.undo()
            self.undo = None


libraries: list[OpLibrary] = []
records: dict[tuple[OpOverload, Kind], Record] = {}
validators: dict[OpOverload, list[Function]] = {}
_skipped: list[Status] = []
_hooks: dict[object, Undo] = {}
_installed = False
_lock = threading.RLock()


def register(op: Ops, *, replaces: str | None = None) -> Callable[[F], F]:
    """Decorator: make a function the meta of `op`, for fake tensors and the meta device.

    If the op has a meta already, `replaces` must say what is wrong with it.
    """
    targets = [o for name in schemas.each(op) for o in schemas.functional_overloads(name)]

    def decorate(function: F) -> F:
        for target in targets:
            if replaces is not None and (amendment := records.pop((target, "amendment"), None)):
                amendment.uninstall()  # it only wraps the meta that the user is replacing
            _validate(target, "meta", function)
            if replaces is None and registration.has_meta(target):
                raise ValueError(f"{target} has a meta already; give the reason with replaces=")
        for target in dict.fromkeys(targets):
            _add(Record(target, "meta", function, replaces))
        return function

    return decorate


def meta_record(op: OpOverload) -> Record | None:
    return records.get((op, "meta")) or records.get((op, "amendment"))


def _validate(op: OpOverload, kind: Kind, function: Function) -> None:
    if first := meta_record(op) if kind == "meta" else records.get((op, kind)):
        raise ValueError(f"{op} has a {kind} registered already, in {first.function.__module__}")
    if kind == "meta" and dispatcher.is_composite(op):
        raise ValueError(f"{op} is a composite; register metas for the ops that it calls")
    takes_meta = kind == "amendment"
    schemas.check_signature(op, functools.partial(function, None) if takes_meta else function)


def _add(record: Record) -> None:
    function = record.function

    @functools.wraps(getattr(function, "func", function))
    def named(*args: Any, **kwargs: Any) -> Any:
        with checks.errors_naming(record.op):
            if record.any_device is not None:
                args, kwargs = devices.on_one_device(record.op, (args, kwargs), record.any_device)
            if record.kind in ("meta", "amendment"):
                validate(record.op, args[record.kind == "amendment" :], kwargs)
            return function(*args, **kwargs)

    record.function = named
    if record.replaces is None and record.kind == "meta" and registration.python_meta(record.op):
        record.replaces = NEWER_IN_TORCH
    with _lock:
        if _installed:
            record.install()
        records[record.op, record.kind] = record


def skip(name: str, kind: Kind, reason: str) -> None:
    """Report a built-in rule that is incompatible with this torch."""
    if (row := Status(name, kind, "skipped", reason)) not in _skipped:
        _skipped.append(row)
        warnings.warn(
            f"torch-decomps does not fit this torch: {row}", CompatibilityWarning, stacklevel=2
        )


def known_overloads(names: Iterable[str], kind: Kind) -> Iterator[OpOverload]:
    for name in names:
        try:
            yield from schemas.functional_overloads(name)
        except ValueError as error:
            if name not in versions.MISSING_OPS:
                skip(name, kind, str(error))


def _builtin(
    kind: Kind, names: Iterable[str], make: Callable[[OpOverload, Any], Function], *details: Any
) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for op in known_overloads(names, kind):
            try:
                _validate(op, kind, made := make(op, function))
                _add(Record(op, kind, made, *details))
            except (AttributeError, RuntimeError, TypeError, ValueError) as error:
                skip(str(op), kind, str(error))
        return function

    return decorate


def _with_fixed_arguments(fixed: Mapping[str, Any] | None) -> Callable[[OpOverload, Any], Function]:
    return lambda _, function: functools.partial(function, **fixed) if fixed else function


def meta(
    *names: str,
    replaces: str | None = None,
    wraps: bool = False,
    fixed: Mapping[str, Any] | None = None,
    any_device: Collection[str] = (),
) -> Callable[[F], F]:
    """Register a built-in meta. `replaces` says what is wrong with torch's.

    With `wraps`, the function gets torch's meta as its first argument, to check or correct it.
    `fixed` holds keyword arguments of the function that are not the op's. All tensors must lie on
    one device, but for 0-D ones on the CPU and the arguments that `any_device` names.
    """
    if wraps:  # torch goes on checking the devices
        return _builtin("amendment", names, _with_fixed_arguments(fixed), replaces)
    return _builtin("meta", names, _with_fixed_arguments(fixed), replaces, None, any_device)


def fake_rule(*names: str, when: Function) -> Callable[[F], F]:
    """Register what fake tensors give for the calls that pass `when`. Others go to the meta."""
    return _builtin("fake rule", names, _with_fixed_arguments(None), None, when)


def jagged_form(*names: str, when: Function) -> Callable[[F], F]:
    """Register how traces compute attention on jagged tensors, for the calls that pass `when`."""
    return _builtin(
        "jagged form", names, _with_fixed_arguments(None), "torch's cannot be traced", when
    )


def composite(
    *names: str, replaces: str, when: Function | None = None, fixed: Mapping[str, Any] | None = None
) -> Callable[[F], F]:
    """Register what an op is made of, where torch breaks it down before any table sees it.

    With `when`, a test of the op's arguments, the calls that fail it are traced as in stock torch.
    """
    return _builtin("composite", names, _with_fixed_arguments(fixed), replaces, when)


def derivative(
    *names: str,
    replaces: str,
    saves: Collection[str] = (),
    when: Function | None = None,
    constant_outputs: Collection[int] = (),
    materialize_grads: bool = True,
) -> Callable[[F], F]:
    """Register the gradient formula that traced code uses; see `autograd.kernel`."""
    make = functools.partial(
        autograd.kernel,
        saves=saves,
        constant_outputs=constant_outputs,
        materialize_grads=materialize_grads,
    )
    return _builtin("derivative", names, make, replaces, when)


def gradient_check(*names: str, replaces: str, when: Function) -> Callable[[F], F]:
    """Register a check of the gradient of an op's last output; see `autograd.checking_kernel`."""
    return _builtin("derivative", names, autograd.checking_kernel, replaces, when)


def validates(*names: str, fixed: Mapping[str, Any] | None = None) -> Callable[[F], F]:
    """Register a check that runs before an op's meta, and so before its entry.

    A meta in C++ cannot be wrapped, so for such an op the check guards the entry alone. The check
    gets the arguments as attributes, under their names in the schema.
    """

    def decorate(function: F) -> F:
        for op in known_overloads(names, "amendment"):
            validators.setdefault(op, []).append(_with_fixed_arguments(fixed)(op, function))
        return function

    return decorate


def validate(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    for validator in validators.get(op, ()):
        validator(SimpleNamespace(**schemas.bind(op, args, kwargs)))


def current_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> SimpleNamespace:
    """The arguments of the op whose meta or entry is running, under their names in its schema."""
    return SimpleNamespace(**schemas.bind(checks.current_op(), args, kwargs))


def _call_torch_meta(torch_meta: Function, *args: Any, **kwargs: Any) -> Any:
    return torch_meta(*args, **kwargs)


def flops(*names: str) -> Callable[[F], F]:
    """Register what `FlopCounterMode` counts for an op, from the shapes of its arguments."""
    return _builtin("flops", names, _with_fixed_arguments(None), None)


def load(library: OpLibrary) -> None:
    """Register the library's metas, if its ops are defined by now."""
    if library.is_defined():
        _hooks.pop(library, lambda: None)()
        library.import_families("metas.ops")
        unwrapped = [
            str(op) for op in validators if not meta_record(op) and registration.can_wrap_meta(op)
        ]
        meta(*unwrapped, wraps=True, replaces="accepts arguments that the kernel refuses")(
            _call_torch_meta
        )


def install() -> None:
    """Register every meta with torch. `import metas` does this; a second call changes nothing."""
    global _installed
    with _lock:
        _installed = True
        for record in records.values():
            record.install()
        if packed not in _hooks:
            _hooks[packed] = packed.patch_export()
            _hooks[encoder] = encoder.patch_encoder()
        for library in libraries:
            if library.provider and library not in _hooks:
                # The provider registers metas of its own, so this package's must come after.
                loading = functools.partial(load, library)
                _hooks[library] = importing.after_import(library.provider, loading)
    for library in libraries:
        load(library)


def uninstall() -> None:
    """Give torch its own metas back."""
    global _installed
    with _lock:
        _installed = False
        for record in reversed(records.values()):
            record.uninstall()
        while _hooks:
            _hooks.popitem()[1]()


def is_installed() -> bool:
    return _installed


def status() -> list[Status]:
    """All that this package registers, and all that it or `decomps` had to skip, sorted by op."""
    rows = [
        Status(str(r.op), r.kind, "installed" if r.undo else "uninstalled", r.replaces)
        for r in records.values()
    ]
    return sorted([*rows, *_skipped], key=lambda row: row.op)
