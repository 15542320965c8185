"""Reading the inputs that a user gives with a model."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def signature_of(model: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(getattr(model, "forward", model))


def as_arguments(
    inputs: Any, kwargs: Mapping[str, Any] | None, model: Callable[..., Any] | None = None
) -> Arguments:
    """A tuple or a list holds arguments, a mapping holds keywords, and all else is one argument.

    So is a mapping whose keys `model`, if given, does not take as keywords.
    """
    keywords = dict(kwargs or {})
    if isinstance(inputs, Mapping) and (model is None or _takes(model, inputs, keywords)):
        return (), {**inputs, **keywords}
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), keywords


def _takes(model: Callable[..., Any], inputs: Mapping[str, Any], keywords: Any) -> bool:
    try:
        signature_of(model).bind(**inputs, **keywords)
    except TypeError:
        return False
    return True
