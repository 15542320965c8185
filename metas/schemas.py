"""Resolving an op's name to its overloads, and binding a call's arguments to the schema."""

import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch._ops import OpOverload, OpOverloadPacket

from metas.compat import dispatcher

Op: TypeAlias = OpOverload | OpOverloadPacket | str
Ops: TypeAlias = Op | Iterable[Op]


def each(ops: Ops) -> list[Op]:
    """One op or several, as a list. A packet is iterable, but it is one op."""
    if isinstance(ops, OpOverload | OpOverloadPacket | str) or not isinstance(ops, Iterable):
        return [ops]
    return list(ops)


def overloads(op: Op) -> list[OpOverload]:
    """The overloads that `op` stands for: all of them, unless it names one."""
    found = _look_up(op) if isinstance(op, str) else op
    if isinstance(found, OpOverload):
        return [found]
    if not isinstance(found, OpOverloadPacket):
        raise TypeError(
            f"{op!r} is not an op: give an overload, a packet or a name, "
            "such as torch.ops.aten.add.Tensor or 'aten::add'"
        )
    candidates = [getattr(found, name) for name in found.overloads()]
    return [each for each in candidates if dispatcher.is_dispatched(each)] or candidates


def functional_overloads(op: Op) -> list[OpOverload]:
    """As `overloads`, less the `out=` forms of a packet."""
    found = overloads(op)
    return [o for o in found if not any(a.is_out for a in o._schema.arguments)] or found


def _look_up(name: str) -> OpOverload | OpOverloadPacket:
    dotted = name.strip().removeprefix("torch.").removeprefix("ops.").replace("::", ".")
    for candidate in (dotted, f"aten.{dotted}"):
        parts = candidate.split(".")
        if len(parts) in (2, 3) and all(part.isidentifier() for part in parts):
            found: Any = torch.ops
            for part in parts:
                found = getattr(found, part, None)
            if isinstance(found, OpOverload | OpOverloadPacket):
                return found
    known = {n.replace("::", ".") for n in dispatcher.op_names()}
    known |= {".".join(n.split(".")[:2]) for n in known}
    qualified = dotted.split(".")[0] in {n.split(".")[0] for n in known}
    wanted = (dotted if qualified or "::" in name else f"aten.{dotted}").removesuffix(".default")
    raise ValueError(f"unknown op {name!r}{suggestion(wanted, known)}")


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of an error message: the nearest of `known`, if any is near."""
    nearest = difflib.get_close_matches(name, sorted(known), n=1)
    return f"; did you mean {nearest[0]}?" if nearest else ""


def check_signature(op: OpOverload, function: Callable[..., Any]) -> None:
    """Refuse a function that some call of `op` could not be passed to.

    The dispatcher passes arguments by position, keyword-only ones by name, and leaves out those
    that equal their defaults.
    """
    if not callable(function):
        raise TypeError(f"{op}: expected a function, got {function!r}")
    try:
        signature = inspect.signature(function)
    except ValueError:  # a builtin without a signature
        return
    if problem := _signature_mismatch(op, signature):
        siblings = [
            o
            for o in functional_overloads(op.overloadpacket)
            if not _signature_mismatch(o, signature)
        ]
        hint = f"; did you mean {siblings[0]}?" if siblings else ""
        name = getattr(function, "__name__", repr(function))
        raise TypeError(f"{op}: {name} does not fit the schema {op._schema}: {problem}{hint}")


def _signature_mismatch(op: OpOverload, signature: inspect.Signature) -> str | None:
    every = op._schema.arguments
    for arguments in (every, [a for a in every if not a.has_default_value()]):
        try:
            signature.bind(
                *(None for a in arguments if not a.kwarg_only),
                **{a.name: None for a in arguments if a.kwarg_only},
            )
        except TypeError as error:
            return str(error) if arguments is every else f"{error} (it needs the schema's default)"
    return None


def bind(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument of a call under its name in the schema, defaults included."""
    schema = op._schema.arguments
    given = dict(zip((a.name for a in schema), args, strict=False)) | dict(kwargs)
    return {a.name: given.get(a.name, a.default_value) for a in schema}


def unbind(op: OpOverload, named: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The inverse of `bind`: every argument, by position or by keyword as the schema has it."""
    schema = op._schema.arguments
    args = tuple(named[each.name] for each in schema if not each.kwarg_only)
    return args, {each.name: named[each.name] for each in schema if each.kwarg_only}
