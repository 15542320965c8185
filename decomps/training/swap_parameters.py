"""Running a model on other tensors than its own, and leaving the model as it was."""

import contextlib
import random
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from decomps.core.snapshots import same_attributes
from decomps.training.errors import TrainingError
from decomps.training.mutations import MutationTracker
from decomps.training.sparse_gradients import SparseLookups
from decomps.training.sparse_tensors import call_on_pairs, involves_sparse, is_sparse


def tensors_by_name(model: nn.Module) -> dict[str, Tensor]:
    """A tied tensor has its first name alone. A sparse buffer is a constant, and left out."""
    buffers = {name: t for name, t in model.named_buffers() if not is_sparse(t)}
    return dict(model.named_parameters()) | buffers


class _SubstitutingMode(TorchFunctionMode):
    """Swaps the tensors that a closure or a list holds, and makes sparse ops dense."""

    def __init__(self, substitutes: Mapping[Tensor, Tensor], lookups: SparseLookups) -> None:
        super().__init__()
        self._substitutes, self._lookups = substitutes, lookups

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(
            Tensor, lambda t: self._substitutes.get(t, t), (args, kwargs or {})
        )
        if involves_sparse(func, args, kwargs):
            return call_on_pairs(func, args, kwargs)
        if func in (functional.embedding, functional.embedding_bag):
            return self._lookups(func, args, kwargs)
        if kwargs.get("sparse_grad"):  # of gather
            kwargs["sparse_grad"] = False
        if func == Tensor.data.__set__:  # type: ignore[attr-defined]
            args[0].data.copy_(args[1].detach())
            return None
        return func(*args, **kwargs)


def _substitute(original: Tensor, value: Tensor, is_trained: bool) -> Tensor:
    result = value.detach().requires_grad_(is_trained)
    if is_trained:
        for hook in (original._backward_hooks or {}).values():
            result.register_hook(hook)
        for hook in (original._post_accumulate_grad_hooks or {}).values():
            result.register_post_accumulate_grad_hook(hook)
    return result


@contextlib.contextmanager
def swapped_parameters(
    model: nn.Module,
    values: Mapping[str, Tensor],
    trained: Mapping[str, Tensor],
    tracker: MutationTracker,
    tracks_lookups: bool,
) -> Iterator[tuple[dict[str, Tensor], SparseLookups]]:
    """The model has `values` for its tensors, and the gradients go to the ones yielded.

    With `tracks_lookups`, sparse gradients arrive only when the yielded lookups assign them.
    """
    originals = tensors_by_name(model)
    named = {name: _substitute(t, values[name], name in trained) for name, t in originals.items()}
    substitutes = {tensor: named[name] for name, tensor in originals.items()}
    attributes = {name: dict(vars(module)) for name, module in model.named_modules()}
    with same_attributes(model.modules()), _refusing_other_generators():
        for module in model.modules():
            for home in (module._parameters, module._buffers):
                home.update({k: substitutes[v] for k, v in home.items() if v in substitutes})  # type: ignore[misc]
        lookups = SparseLookups(named[name] for name in trained if tracks_lookups)
        with _SubstitutingMode(substitutes, lookups):
            yield named, lookups
        for name, before in attributes.items():
            _check_attributes(name, before, vars(model.get_submodule(name)), tracker)
    for name, tensor in originals.items():
        if tensor.requires_grad and tracker.has_read(tensor):
            raise TrainingError(f"the step reaches {name} past its module, and would not train it")


def _check_attributes(module: str, before: Any, after: Any, tracker: MutationTracker) -> None:
    for name, old in before.items():
        new, path = after.get(name), f"{module}.{name}".lstrip(".")
        if isinstance(old, Tensor) and new is not old and tracker.has_read(old):
            raise TrainingError(f"the model carries {path} from step to step: make it a buffer")
        if isinstance(old, int | float) and isinstance(new, int | float) and old != new:
            text = f"the model changes {path}, but in every step of the program it is {old}"
            warnings.warn(f"{text}: make it a buffer if the loss depends on it", stacklevel=1)


@contextlib.contextmanager
def _refusing_other_generators() -> Iterator[None]:
    """A number from Python's generator or NumPy's would be the same in every step."""
    numpy: Any = sys.modules.get("numpy")
    python_state, numpy_state = random.getstate(), numpy and numpy.random.get_state()
    try:
        yield
        drawn = ["random"] * (random.getstate() != python_state)
        if numpy and not all(map(numpy.array_equal, numpy.random.get_state(), numpy_state)):
            drawn.append("numpy.random")
    finally:
        random.setstate(python_state)
        if numpy:
            numpy.random.set_state(numpy_state)
    if drawn:
        advice = "draw with torch, or pass the numbers as an input"
        raise TrainingError(f"the model draws from `{drawn[0]}`, which a program cannot: {advice}")
