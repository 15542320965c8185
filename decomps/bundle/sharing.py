"""Methods that were made from one model, and the state that they share."""

import collections
import dataclasses
import itertools
import keyword
import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.export import ExportedProgram

from decomps.bundle.methods import BundleError, Method
from decomps.bundle.programs import program_method
from decomps.bundle.steps import step_method
from decomps.core.arrays import digest_of
from decomps.core.tensors import has_memory, identity_of
from decomps.ir.writes import written_inputs
from decomps.training.states import fingerprint
from decomps.training.step import TrainingStep
from decomps.training.swap_parameters import tensors_by_name
from decomps.training.update import State

Source = ExportedProgram | TrainingStep
Sources = Source | Mapping[str, Source]
_RESERVED = ("state", "save", "reset", "methods", "bundle", "then", "constructor")
"""The loaders' own names, and those that JavaScript looks for on any object."""


@dataclasses.dataclass(frozen=True)
class Bundle:
    sources: dict[str, Source]
    methods: dict[str, Method]
    state: State
    """What any method updates, and the optimizers' settings, as they are before the first call."""
    names: dict[str, dict[str, str]]
    """For each method, from its source's name of a tensor to that in the state."""

    def fingerprint(self) -> str:
        """That of each step's model, or else one of the parameters that are not state."""
        steps = [each for each in self.sources.values() if isinstance(each, TrainingStep)]
        frozen = {
            identity_of(tensor): tensor
            for method, source in self.sources.items()
            if not steps
            for name, tensor in _stored(source).items()
            if isinstance(tensor, nn.Parameter) and name not in self.names[method]
        }
        return " ".join(sorted({s._fingerprint() for s in steps})) or fingerprint(frozen.values())


class _Use(NamedTuple):
    """A tensor that a method holds."""

    method: str
    name: str
    value: Tensor
    """For a step, this is a copy of `original`."""
    original: Tensor | None
    """The model's tensor. An optimizer's has none."""
    identity: Any
    is_state: bool


def named_sources(methods: Sources) -> dict[str, Source]:
    if isinstance(methods, ExportedProgram | TrainingStep):
        return {"step" if isinstance(methods, TrainingStep) else "forward": methods}
    if not isinstance(methods, Mapping):
        kinds = "an ExportedProgram, a training step, or a dict of either"
        raise TypeError(f"expected {kinds}, got {type(methods).__name__}")
    if not methods:
        raise BundleError("there is no method to save")
    for name, source in methods.items():
        if not isinstance(source, ExportedProgram | TrainingStep):
            kind = type(source).__name__
            raise TypeError(f"the method {name} must be an ExportedProgram or a step, got {kind}")
        if not re.fullmatch(r"[A-Za-z]\w{0,99}", str(name), re.ASCII) or not isinstance(name, str):
            rule = "an ASCII letter, then up to 99 letters, digits or underscores"
            raise BundleError(f"the loader cannot take {name!r} as a method's name: use {rule}")
        if name.lower() in _RESERVED or keyword.iskeyword(name):
            raise BundleError(f"the loader cannot take {name!r} as a method's name: it is reserved")
    for one, other in itertools.combinations(methods, 2):
        if one.lower() == other.lower():
            raise BundleError(f"the methods {one} and {other} would share a file on some systems")
    return dict(methods)


def _stored(program: Any) -> dict[str, Tensor]:
    held = program.state_dict | program.constants
    targets = (spec.target for spec in program.graph_signature.input_specs)
    return {name: held[name] for name in targets if isinstance(held.get(name), Tensor)}


def _uses_of_program(method: str, program: ExportedProgram) -> Iterator[_Use]:
    written, stored = written_inputs(program), _stored(program)
    for spec in program.graph_signature.input_specs:
        if (tensor := stored.get(str(spec.target))) is not None:
            is_written = spec.arg.name in written
            yield _Use(method, str(spec.target), tensor, tensor, identity_of(tensor), is_written)


def _uses_of_step(method: str, step: TrainingStep) -> Iterator[_Use]:
    function, unchanging = step._step_function, step._unchanging()
    own, update = tensors_by_name(function.objective.model), function.update
    owner = id(update.optimizer if update else function.objective.model)
    # Without an optimizer, the caller updates the parameters.
    settable = {*function.trained(), *(update.setting_names if update else ())}
    for name, value in step._checked(step.state).items():
        is_state = name not in unchanging or name in settable
        if name in own:
            yield _Use(method, name, value, own[name], identity_of(own[name]), is_state)
        else:
            yield _Use(method, name, value, None, (owner, name), is_state)


def _require_agreement(uses: list[_Use]) -> None:
    """These are one tensor, but a step has its own copy of it."""
    first = uses[0]
    for use in uses[1:]:
        is_copy = identity_of(use.value) != identity_of(first.value)
        if is_copy and use.original is not None and digest_of(use.value) != digest_of(first.value):
            advice = "Call `step.load(step.state)`, or make the step again from the model"
            subject = f"{first.method} and {use.method} have different values"
            raise BundleError(f"{subject} for {first.name}. {advice}.")


def _require_distinct(state: Mapping[Hashable, _Use], uses: list[_Use]) -> None:
    """A copy or a view of an entry of the state would not see its updates."""
    by_name = {use.name: use for use in uses if use.identity in state and use.original is not None}
    by_memory = collections.defaultdict(list)
    for use in uses:
        if use.original is not None and has_memory(use.original):
            by_memory[use.original.untyped_storage().data_ptr()].append(use)
        other = by_name.get(use.name)
        if other and other.identity != use.identity:
            subject = f"{other.method} and {use.method} have different tensors named {use.name}"
            advice = "Make all methods from one model in one process, or rename one of the tensors"
            raise BundleError(f"{subject}, and one of them is updated. {advice}.")
    for group in by_memory.values():
        for one, other in itertools.product((u for u in group if u.identity in state), group):
            # A step takes each of its tensors for one of its own.
            is_apart = one.method == other.method and one.value is not one.original
            is_apart = one.name != other.name if is_apart else one.identity != other.identity
            if is_apart and _overlap(one.original, other.original):
                subject = f"{other.name} is a view of {one.name}, which is updated"
                raise BundleError(f"{subject}. Keep one buffer, and take the view in the method.")


def _overlap(*tensors: Any) -> bool:
    def end(t: Tensor) -> int:
        last = sum((size - 1) * stride for size, stride in zip(t.shape, t.stride(), strict=True))
        return t.data_ptr() + (last + 1) * t.itemsize

    return max(t.data_ptr() for t in tensors) < min(map(end, tensors))


def make_bundle(methods: Sources) -> Bundle:
    """A tensor is state if any method writes to it. A step's name for it comes before others."""
    sources = named_sources(methods)
    steps = {name: each for name, each in sources.items() if isinstance(each, TrainingStep)}
    uses = [use for name, step in steps.items() for use in _uses_of_step(name, step)]
    for name, source in sources.items():
        uses += _uses_of_program(name, source) if isinstance(source, ExportedProgram) else ()
    groups = collections.defaultdict(list)
    for use in uses:
        groups[use.identity].append(use)
    for group in groups.values():
        _require_agreement(group)
    state = {key: group[0] for key, group in groups.items() if any(u.is_state for u in group)}
    _require_distinct(state, uses)
    has_optimizers = len({use.identity[0] for use in uses if use.original is None}) > 1
    named = {
        key: f"{use.method}.{use.name}" if use.original is None and has_optimizers else use.name
        for key, use in state.items()
    }
    names: dict[str, dict[str, str]] = {method: {} for method in sources}
    for use in (use for use in uses if use.identity in state):
        names[use.method][use.name] = named[use.identity]
    converted = {
        name: step_method(source, source._checked(source.state), names[name])
        if isinstance(source, TrainingStep)
        else program_method(source, names[name])
        for name, source in sources.items()
    }
    values = {named[key]: use.value.detach() for key, use in state.items()}
    return Bundle(sources, converted, values, names)
