"""From a batch to the loss: which inputs go to the model, and which output is the loss."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from decomps.core.inputs import signature_of
from decomps.training.errors import TrainingError, some_of

_Parameter = inspect.Parameter
_POSITIONAL = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)


def _parameters(function: Callable[..., Any]) -> list[_Parameter]:
    return list(signature_of(function).parameters.values())


@dataclass(frozen=True)
class Objective:
    model: nn.Module
    loss: Callable[..., Any] | None = None
    outputs: Callable[[Any], Any] | None = None

    def _targets(self) -> list[str]:
        """What the loss function needs besides the model's output."""
        if self.loss is None or inspect.isbuiltin(self.loss):  # `torch.sum` has no signature
            return []
        parameters = [each for each in _parameters(self.loss)[1:] if each.kind in _POSITIONAL]
        return [each.name for each in parameters if each.default is each.empty]

    def _split(self, args: Any, kwargs: Any) -> tuple[int, list[str]]:
        """How many arguments the model gets, and the names of those that remain for the loss."""
        by_place = [name for name in self._targets() if name not in kwargs]
        if len(by_place) > len(args) - (kwargs.keys() <= set(self._targets())):
            wanted = f"the model's arguments, followed by {some_of(by_place)} for the loss function"
            raise TrainingError(f"the inputs must be {wanted}; got {len(args)} of them")
        return len(args) - len(by_place), by_place

    def input_names(self, args: Any, kwargs: Any) -> list[str]:
        """Of the positional inputs."""
        count, for_loss = self._split(args, kwargs)
        own = [each.name for each in _parameters(self.model) if each.kind in _POSITIONAL]
        names = own[:count] + [f"input_{i}" for i in range(len(own), count)]
        return names + [f"loss_{name}" if name in names else name for name in for_loss]

    def __call__(self, args: Any, kwargs: Mapping[str, Any]) -> tuple[Tensor, Any]:
        """The loss, and the extra outputs."""
        count, for_loss = self._split(args, kwargs)
        targets = self._targets()
        output = self.model(*args[:count], **{k: v for k, v in kwargs.items() if k not in targets})
        given = {**kwargs, **dict(zip(for_loss, args[count:], strict=True))}
        result = output if self.loss is None else self.loss(output, *map(given.get, targets))
        return _checked(_loss_in(result)), self.outputs(output) if self.outputs else None


def _loss_in(result: Any) -> Any:
    if isinstance(result, Mapping):
        if result.get("loss") is None:
            advice = "give the model its labels, or pass a loss function as `loss`"
            raise TrainingError(
                f"the output has {some_of(map(str, result))}, but no loss: {advice}"
            )
        return result["loss"]
    if isinstance(result, tuple | list) and result and not hasattr(result, "loss"):
        return result[0]
    return getattr(result, "loss", result)


def _checked(loss: Any) -> Tensor:
    if not isinstance(loss, Tensor):
        raise TrainingError(f"the loss must be a tensor, got {type(loss).__name__}")
    if not all(isinstance(size, int) and size == 1 for size in loss.shape):
        advice = "reduce it, or pass a loss function as `loss`"
        raise TrainingError(
            f"the loss must be a scalar, got the shape {list(loss.shape)}: {advice}"
        )
    if not loss.is_floating_point():
        raise TrainingError(f"the loss needs no gradient: it is {loss.dtype}, not a real float")
    if not loss.requires_grad:
        cause = "it is detached, or depends on no parameter that is trained"
        raise TrainingError(f"the loss needs no gradient: {cause}")
    return loss.reshape(()) if loss.ndim else loss
